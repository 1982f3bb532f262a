"""Opening a model with the first registered engine that accepts it."""

import os

from hubel.config.registry import ENGINES
from hubel.inference.model import Model


def load_model(
    source: str | os.PathLike[str], device: str | None = None, precision: str | None = None
) -> Model:
    """Open a model.

    Args:
        source: A model directory, an `.onnx` export, or the name of a pretrained timm classifier.
        device: A PyTorch device name. By default, the fastest that is available.
        precision: `float32` or `bfloat16`. By default, the fastest on `device`.

    Returns:
        The model.

    Raises:
        ModelError: If `source` is missing or corrupt.
        UsageError: If `device` or `precision` cannot be used.
    """
    location = os.fspath(source)
    loaders = (loader_type() for loader_type in ENGINES.load_classes())
    loader = next(loader for loader in loaders if loader.accepts_source(location))
    card, engine, path = loader.load_engine(location, device, precision)
    return Model(card, engine, path)
