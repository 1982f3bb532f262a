"""Training: from a dataset to a scored model. Start reading at `pipeline`."""
