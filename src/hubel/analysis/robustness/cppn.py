"""Compositional pattern-producing networks: evolved maps from position to color (Stanley, 2007)."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from hubel.core.types import FloatArray

_ACTIVATIONS: list[Callable[[FloatArray], FloatArray]] = [
    np.sin,
    lambda x: 2 * np.exp(-np.square(x)) - 1,  # Gaussian
    np.tanh,
    lambda x: x.clip(-3, 3),  # Linear
]
# The nodes are the inputs (x, y, the radius and a bias), the hidden nodes, and red, green and blue.
INPUT_COUNT = 4
OUTPUT_COUNT = 3
MAX_HIDDEN_COUNT = 24


class Cppn(NamedTuple):
    """An acyclic network whose structure mutates.

    Attributes:
        weights: The strictly lower triangular matrix of targets x sources. Zero means no edge.
        activation_indices: The activation function of each hidden node.
    """

    weights: FloatArray
    activation_indices: tuple[int, ...]

    @classmethod
    def create_random(cls, rng: np.random.Generator) -> Self:
        """Return a network with three hidden nodes."""
        node_count = INPUT_COUNT + OUTPUT_COUNT
        weights = np.zeros((node_count, node_count), np.float32)
        weights[INPUT_COUNT:, :INPUT_COUNT] = rng.normal(0, 1, (OUTPUT_COUNT, INPUT_COUNT))
        network = cls(weights, ())
        for _ in range(3):
            network = network._insert_node(rng)
        return network

    def create_mutant(self, rng: np.random.Generator) -> Self:
        """Return a copy with perturbed weights, and sometimes a new node, edge or activation."""
        network = self._insert_node(rng) if rng.random() < 0.15 else self
        weights, activation_indices = network.weights.copy(), list(network.activation_indices)
        if rng.random() < 0.4:
            target = int(rng.integers(INPUT_COUNT, len(weights)))
            weight = rng.normal(0, 2)
            weights[target, rng.integers(min(target, len(weights) - OUTPUT_COUNT))] = weight
        if rng.random() < 0.05:
            activation_index = int(rng.integers(len(_ACTIVATIONS)))
            activation_indices[rng.integers(len(activation_indices))] = activation_index
        is_mutated = (weights != 0) & (rng.random(weights.shape) < rng.uniform(0.05, 0.5))
        noise = rng.normal(0, 10 ** rng.uniform(-1.3, 0.3), weights.shape)
        weights += np.where(is_mutated, noise, 0)
        return type(self)(weights, tuple(activation_indices))

    def render_image(self, channel_count: int, height: int, width: int) -> FloatArray:
        """Return the image in 0..1, as channels x height x width."""
        first_output = INPUT_COUNT + len(self.activation_indices)
        values = np.zeros((first_output, height * width), np.float32)
        values[:INPUT_COUNT] = _create_inputs(height, width)
        for node, index in enumerate(self.activation_indices, INPUT_COUNT):
            values[node] = _ACTIVATIONS[index](self.weights[node, :node] @ values[:node])
        output_weights = self.weights[first_output:, :first_output][:channel_count]
        colors: FloatArray = (np.tanh(output_weights @ values) + 1) / 2
        return colors.reshape(channel_count, height, width)

    def _insert_node(self, rng: np.random.Generator) -> Self:
        """Return a copy with a hidden node in parallel to a random edge."""
        if len(self.activation_indices) >= MAX_HIDDEN_COUNT:
            return self
        target, source = rng.choice(np.argwhere(self.weights))
        node = min(target, len(self.weights) - OUTPUT_COUNT)
        weights = np.insert(np.insert(self.weights, node, 0, axis=0), node, 0, axis=1)
        weights[node, [source, rng.integers(INPUT_COUNT)]] = rng.normal(0, 4, 2)
        weights[target + 1, node] = rng.normal(0, 1)
        activation_indices = list(self.activation_indices)
        activation_indices.insert(node - INPUT_COUNT, int(rng.integers(len(_ACTIVATIONS))))
        return type(self)(weights, tuple(activation_indices))


@lru_cache(maxsize=2)
def _create_inputs(height: int, width: int) -> FloatArray:
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j].reshape(2, -1)
    return np.array([x, y, np.hypot(x, y), np.ones_like(x)], np.float32)
