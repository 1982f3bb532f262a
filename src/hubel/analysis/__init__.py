"""Analyses of datasets and models: audits, explanations, robustness and comparisons."""
