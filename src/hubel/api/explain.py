"""`hubel.explain`."""

from typing import TYPE_CHECKING

from hubel.api.load import resolve_model
from hubel.core.input_source import InputLike
from hubel.inference.model import Model
from hubel.utils.paths import PathArgument
from hubel.utils.process import isolate_call

if TYPE_CHECKING:
    from hubel.analysis.explanation import Explanation


@isolate_call
def explain(model: Model | PathArgument, one: InputLike, label: str | None = None) -> "Explanation":
    """Compute a saliency map for one prediction, and find the most similar training samples.

    Args:
        model: A model, or anything that `hubel.load` accepts except an `.onnx` file.
        one: The input: a path, a PIL image, an array or a text.
        label: The class to explain. By default, the predicted one.

    Returns:
        The prediction, its saliency map and box, feature maps, and the nearest neighbors.

    Raises:
        UnreadableError: If the input cannot be decoded.
        UsageError: If the model has no class `label`, or does not support explanations.
    """
    from hubel.analysis.explanation import explain_prediction

    return explain_prediction(resolve_model(model), one, label)
