"""Frozen settings and the registries. Nothing here imports torch."""
