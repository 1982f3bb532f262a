"""A training run that takes a fraction of a second."""

import hubel

QUICK_RECIPE = {"scratch": True, "size": 8, "epochs": 1, "report": False}
QUICK_FLAGS = ("--scratch", "--size", 8, "--epochs", 1)


def train_quickly(data, out=None, **fields):
    return hubel.train(data, out, **QUICK_RECIPE | fields)
