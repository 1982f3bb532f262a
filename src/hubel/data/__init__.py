"""From a data source to a `Dataset`, its decoded arrays, its duplicates and its folds."""
