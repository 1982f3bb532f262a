"""`hubel.fool`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hubel.api.load import resolve_model
from hubel.config.validation import parse_name_list
from hubel.errors import UsageError
from hubel.inference.model import Model
from hubel.utils.paths import PathArgument
from hubel.utils.process import isolate_call

if TYPE_CHECKING:
    from hubel.analysis.robustness.fooling import FoolingImage

FOOLING_METHODS = ("gradient", "pixels", "cppn")


@isolate_call
def fool(
    model: Model | PathArgument,
    *,
    methods: str | Sequence[str] = FOOLING_METHODS,
    labels: str | Sequence[str] = (),
    tries: int | None = None,
    seed: int = 0,
) -> "list[FoolingImage]":
    """Generate unrecognizable images that a classifier labels with high confidence.

    Args:
        model: A model, or anything that `hubel.load` accepts except an `.onnx` file.
        methods: Any of `gradient` (gradient ascent), `pixels` and `cppn` (evolutionary search).
        labels: The classes to generate images for. By default, all.
        tries: The number of images that each evolutionary search may evaluate.
        seed: The seed of the searches.

    Returns:
        The most confident image for each method and class.

    Raises:
        UsageError: If an argument is invalid, or the model is not a single-label image classifier.
    """
    method_names = parse_name_list(methods)
    for name in method_names:
        if name not in FOOLING_METHODS:
            raise UsageError(f"Unknown method '{name}'. Expected {', '.join(FOOLING_METHODS)}.")
    if seed < 0:
        raise UsageError(f"seed={seed} is negative. Expected 0 or more.")
    if tries is not None and tries < 1:
        raise UsageError(f"tries={tries} is too small. Expected 1 or more.")
    class_names = [labels] if isinstance(labels, str) else list(dict.fromkeys(labels))

    from hubel.analysis.robustness.fooling import fool_model

    return fool_model(resolve_model(model), method_names, class_names, tries, seed)
