"""`hubel.load`."""

from hubel.inference.loading import load_model
from hubel.inference.model import Model
from hubel.utils.paths import PathArgument
from hubel.utils.process import isolate_call


@isolate_call
def load(model: PathArgument, device: str | None = None, precision: str | None = None) -> Model:
    """Load a trained model for inference.

    Args:
        model: A model directory, an `.onnx` file from `hubel.export`, or the name of a pretrained
            timm classifier.
        device: A device such as `cpu`, `cuda:1` or `mps`. By default, the best one available.
        precision: `float32` or `bfloat16`. By default, the faster one on the device.

    Returns:
        The model. Loading an `.onnx` file does not import torch.

    Raises:
        ModelError: If the model is missing, corrupt or from a newer release.
        UsageError: If `device` or `precision` is not available.
    """
    return load_model(model, device, precision)


def resolve_model(
    model: Model | PathArgument, device: str | None = None, precision: str | None = None
) -> Model:
    """Return `model`, after loading it if it is a path or a name."""
    return model if isinstance(model, Model) else load(model, device, precision)
