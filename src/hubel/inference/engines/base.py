"""`InferenceEngine`, which runs every forward pass without gradients, and `EngineLoader`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from hubel.core.types import Array
from hubel.errors import UsageError
from hubel.storage.card import ModelCard
from hubel.storage.format_v1 import Weights
from hubel.utils.threads import map_parallel

# Named arrays with one row per input.
Outputs = dict[str, Array]

# The outputs of a whole model. An OOD score above zero means out of distribution.
LOGITS = "logits"
OOD_SCORES = "ood_scores"
EMBEDDINGS = "embeddings"
# The outputs of a feature extractor: the head's input, and optionally a backbone stage's input.
FEATURES = "features"
ACTIVATIONS = "activations"

NO_NETWORK_MESSAGE = (
    "An .onnx file supports only inference. Use the model directory that it was exported from."
)


class InferenceEngine(ABC):
    """Turns batches of preprocessed inputs into `Outputs`. It is also a `WorkerPool`."""

    # Whether `network` and `get_weights` are available, and with them gradients.
    has_network: ClassVar[bool] = False

    @property
    @abstractmethod
    def cache_key(self) -> str:
        """The runtime, its version and its precision. Cached outputs are specific to these."""

    @property
    @abstractmethod
    def worker_count(self) -> int:
        """The number of threads that should each prepare and run a batch."""

    @abstractmethod
    def configure_threads(self, exclusive: bool) -> None:
        """Give the calling thread all cores if `exclusive`, and otherwise one worker's part."""

    @abstractmethod
    def get_batch_size(self, input_cost: int) -> int:
        """Return the fastest batch size for inputs that each cost `input_cost` pixels."""

    @abstractmethod
    def run_batch(self, batch: Array) -> Outputs:
        """Run the network on `batch`. Several threads may call this at once."""

    @property
    def network(self) -> Any:
        """The `torch.nn.Module`, which the caller may modify."""
        raise UsageError(NO_NETWORK_MESSAGE)

    def get_weights(self) -> Weights:
        """Return the tensors by their stored names."""
        raise UsageError(NO_NETWORK_MESSAGE)


class LoadedEngine(NamedTuple):
    """An engine, its model's card, and the file or directory that they came from."""

    card: ModelCard
    engine: InferenceEngine
    path: Path | None


class EngineLoader(Protocol):
    """Opens one kind of model. Register an implementation in `config.registry.ENGINES`.

    Its module must not import its runtime at the top level, because `load_model` tries it on
    models of other kinds.
    """

    def accepts_source(self, source: str) -> bool:
        """Return whether this loader handles `source`, a path or a name."""

    def load_engine(self, source: str, device: str | None, precision: str | None) -> LoadedEngine:
        """Open `source`, or raise `ModelError`."""


def concatenate_outputs(batches: Iterable[Outputs]) -> Outputs:
    """Join the outputs of consecutive batches."""
    parts = list(batches)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def run_in_batches(engine: InferenceEngine, arrays: Array, input_cost: int) -> Outputs:
    """Run `engine` on all of `arrays`, with one batch per worker."""
    batch_size = engine.get_batch_size(input_cost)
    batches = [arrays[start : start + batch_size] for start in range(0, len(arrays), batch_size)]
    return concatenate_outputs(map_parallel(engine, engine.run_batch, batches))
