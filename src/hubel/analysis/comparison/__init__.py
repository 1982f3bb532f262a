"""`hubel compare`: several methods on one split, and a hyperparameter search."""
