"""The result of `hubel.inspect`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hubel.analysis.inspection.gradients import TOLERANCE, GradientCheck
from hubel.analysis.inspection.layers import LayerSummary
from hubel.classic.filters import compute_spectrum
from hubel.core.types import FloatArray

MAX_FILTER_COUNT = 144
# Smaller filters are padded to this side, which interpolates their spectra.
_SPECTRUM_SIZE = 32


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """A network's layers and costs.

    Attributes:
        name: The name of the model or the architecture.
        is_trained: Whether the weights are trained rather than initial.
        input_shape: The shape of one input: channels, height and width for an image.
        layers: The layers in the order of their calls.
        parameter_count: The number of parameters of the whole network.
        sample_count: The number of samples that the layers' statistics were measured on.
        checks: The gradient checks, or None if they were not requested.
        filters: The first layer's weights as filters x height x width x channels, if they form
            images.
    """

    name: str
    is_trained: bool
    input_shape: tuple[int, ...]
    layers: list[LayerSummary]
    parameter_count: int
    sample_count: int
    checks: list[GradientCheck] | None
    filters: FloatArray | None = field(repr=False)

    @property
    def check_passed(self) -> bool:
        """Whether every one of `checks` is within the tolerance."""
        return all(check.error <= TOLERANCE for check in self.checks or ())

    @property
    def neuron_count(self) -> int:
        """The total over all layers."""
        return sum(layer.neuron_count for layer in self.layers)

    @property
    def connection_count(self) -> int:
        """The total over all layers."""
        return sum(layer.connection_count for layer in self.layers)

    @property
    def operation_count(self) -> int:
        """The total over all layers."""
        return sum(layer.operation_count for layer in self.layers)

    def render_filters(self) -> tuple[FloatArray, FloatArray]:
        """Return `filters` with zero as middle gray, and their magnitude spectra, both in 0..1."""
        assert self.filters is not None
        filters = self.filters[:MAX_FILTER_COUNT]
        images = filters / (2 * np.abs(filters).max((1, 2, 3), keepdims=True) + 1e-12) + 0.5
        padding = [(0, max(_SPECTRUM_SIZE - side, 0)) for side in filters.shape[1:3]]
        padded = np.pad(filters, [(0, 0), *padding, (0, 0)])
        magnitudes = [magnitude for magnitude, _ in map(compute_spectrum, padded)]
        spectra = np.linalg.norm(magnitudes, axis=3)
        spectra /= spectra.max((1, 2), keepdims=True) + 1e-12
        return images if images.shape[3] == 3 else images.mean(3), spectra

    def to_json(self) -> dict[str, Any]:
        """Return the object that `hubel inspect --json` prints."""
        weights = [
            {
                "name": check.name,
                "backpropagated": check.analytic,
                "difference": check.numerical,
                "error": check.error,
            }
            for check in self.checks or ()
        ]
        return {
            "name": self.name,
            "trained": self.is_trained,
            "input": list(self.input_shape),
            "parameters": self.parameter_count,
            "neurons": self.neuron_count,
            "connections": self.connection_count,
            "operations": self.operation_count,
            "layers": [layer.to_json() for layer in self.layers],
            "pictures": self.sample_count,
            "gradient_check": self.checks and {"passed": self.check_passed, "weights": weights},
        }
