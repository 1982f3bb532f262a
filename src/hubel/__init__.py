"""Hubel trains, evaluates and deploys neural networks on your own images, video, audio or text."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hubel.api.attack import attack
    from hubel.api.audit import audit
    from hubel.api.calibrate import calibrate
    from hubel.api.compare import compare
    from hubel.api.explain import explain
    from hubel.api.export import export
    from hubel.api.fool import fool
    from hubel.api.inspect import inspect
    from hubel.api.label import label
    from hubel.api.load import load
    from hubel.api.serve import serve
    from hubel.api.train import train
    from hubel.config.recipe import Recipe
    from hubel.errors import HubelError
    from hubel.inference.model import Model
    from hubel.inference.predictor import Prediction
    from hubel.modalities.image.decoding import read_image
    from hubel.training.loop.callbacks import Callback
    from hubel.training.loop.state import TrainerState

__version__ = "0.2.0.dev0"
__all__ = [
    "Callback",
    "HubelError",
    "Model",
    "Prediction",
    "Recipe",
    "TrainerState",
    "attack",
    "audit",
    "calibrate",
    "compare",
    "explain",
    "export",
    "fool",
    "inspect",
    "label",
    "load",
    "read_image",
    "serve",
    "train",
]

# Each name is imported on first use, so that `import hubel` and `hubel --help` are immediate.
# A name that is not listed here is a function in `hubel.api.<name>`.
_DEFINING_MODULES = {
    "Callback": "training.loop.callbacks",
    "HubelError": "errors",
    "Model": "inference.model",
    "Prediction": "inference.predictor",
    "Recipe": "config.recipe",
    "TrainerState": "training.loop.state",
    "read_image": "modalities.image.decoding",
}


def __getattr__(name: str) -> Any:
    if name in ("ranks", "sklearn"):
        return import_module(f"hubel.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'hubel' has no attribute {name!r}")
    return getattr(import_module(f"hubel.{_DEFINING_MODULES.get(name, f'api.{name}')}"), name)


def __dir__() -> list[str]:
    return __all__
