"""Devices, precision, random state, and optimizations that apply to any module."""
