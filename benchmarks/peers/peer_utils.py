"""Helpers for the peer scripts. Importing this module adds nothing to a peer's time."""

import argparse
from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path
from statistics import mean

# Hubel's default backbone.
DEFAULT_BACKBONE = "convnext_tiny.in12k_ft_in1k"


def create_training_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser for the arguments that every training peer takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("dataset", type=Path, metavar="DATASET")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def select_device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def has_native_bfloat16() -> bool:
    """Return whether the device of `select_device` has bfloat16 instructions."""
    import torch

    return torch.cuda.is_available() or any(
        is_present for name, is_present in torch.cpu.get_capabilities().items() if "bf16" in name
    )


def compute_scores(expected: Sequence[Hashable], predicted: Sequence[Hashable]) -> dict[str, float]:
    """Return the scores of `predicted`, with the keys of `hubel evaluate --json`."""
    class_counts = Counter(expected)
    correct_counts = Counter(
        label for label, prediction in zip(expected, predicted, strict=True) if label == prediction
    )
    recalls = [correct_counts[label] / count for label, count in class_counts.items()]
    return {
        "count": len(expected),
        "accuracy": correct_counts.total() / len(expected),
        "balanced_accuracy": mean(recalls),
    }
