"""One strategy for each `TrainingMode`, and the algorithms that they share."""
