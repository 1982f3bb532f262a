"""Utilities that know nothing about models or datasets."""
