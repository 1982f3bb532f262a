"""Running a network: prediction, evaluation and feature extraction."""
