"""`Preprocessor`: the single definition of a network's input, stored with each model."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, SerializeAsAny

from hubel.config.recipe import Recipe
from hubel.config.registry import MODALITIES
from hubel.config.validation import FrozenConfig
from hubel.core.input_source import Content, InputSource
from hubel.core.matching import CopyMatcher
from hubel.core.types import Array

if TYPE_CHECKING:
    import onnx

    from hubel.core.modality import Modality
    from hubel.data.array_store import ArrayStore

# A fingerprint has the size of a 16 x 16 RGB thumbnail.
FINGERPRINT_SIDE = 16
FINGERPRINT_BYTES = 3 * FINGERPRINT_SIDE**2


class Preprocessor(FrozenConfig):
    """Decodes an input to the array that the network takes.

    Field names are public, as attributes of `Model.card.preprocessing`, and are stored as they are.

    Attributes:
        medium: The modality's registry name.
    """

    onnx_input_name: ClassVar[str]
    dtype: ClassVar[type[np.integer[Any]]] = np.uint8
    # Whether axis 0 varies in length. All-zero rows are padding, which a network must ignore.
    has_variable_length: ClassVar[bool] = True
    # Whether files are decoded incrementally from disk rather than loaded whole.
    streams_files: ClassVar[bool] = False
    # The values of fields that older model files lack, where they differ from the defaults.
    stored_defaults: ClassVar[dict[str, Any]] = {}

    medium: str

    @abstractmethod
    def __call__(self, name: str, content: Content) -> Array:
        """Decode `content`, or raise an `UnreadableError` that carries `name`."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of an array of typical length."""

    @property
    @abstractmethod
    def description(self) -> str:
        """The network's input in a few words, such as '224 x 224 pixels'."""

    @abstractmethod
    def compute_fingerprint(self, array: Array) -> bytes:
        """Return `FINGERPRINT_BYTES` that barely change when the input is encoded again."""

    def create_copy_matchers(
        self, fingerprints: "ArrayStore", arrays: "ArrayStore"
    ) -> Iterator[CopyMatcher] | None:
        """Return the ways to recognize copies among `arrays`, or None to compare `fingerprints`."""
        return None

    @property
    def modality(self) -> "Modality":
        """The modality that this preprocessor belongs to."""
        return MODALITIES.load_class(self.medium)()

    @property
    def input_cost(self) -> int:
        """The computation for a typical input, in image pixels. It determines batch sizes."""
        return math.prod(self.shape)

    def apply_recipe(self, recipe: Recipe) -> Self:
        """Return a copy for a new run, with the settings of `recipe` that affect decoding."""
        return self

    def is_single_input(self, array: Any) -> bool:
        """Return whether a 3-D array or tensor is one input rather than a batch.

        Raises:
            UsageError: If it could be either.
        """
        return array.shape[2] in (1, 3, 4)

    def read_array(self, source: InputSource) -> Array:
        """Load and decode `source`."""
        return self(source.name, source.load_content(self.streams_files))

    def read_uncropped_array(self, source: InputSource) -> Array:
        """Like `read_array`, but covering the whole input, for saliency maps."""
        return self.read_array(source)

    def include_crop_margin(self) -> Self:
        """Return a preprocessor whose output also has the margin that a center crop removes."""
        return self

    # Some inputs can only be decoded with statistics of the whole dataset, such as the value range
    # of 16-bit images. `data.decoding` measures those inputs in one pass, and decodes them in a
    # second.

    def measure_input(self, name: str, content: Content) -> bytes | None:
        """Return a short measurement if the input needs statistics that are not yet fitted."""
        return None

    def fit_statistics(self, measurements: Sequence[bytes]) -> Self:
        """Return a copy with statistics from `measurements`. Existing statistics are kept."""
        return self

    def clear_statistics(self) -> Self:
        """Return a copy without dataset statistics."""
        return self

    # ONNX export.

    def get_onnx_metadata(self) -> dict[str, str]:
        """Return what a program without Hubel needs to produce this input."""
        return {}

    def build_onnx_prologue(self, output_name: str) -> "onnx.GraphProto | None":
        """Return any preprocessing that runs inside the export, ending in `output_name`."""
        return None

    def prepare_onnx_input(self, batch: Array) -> Array:
        """Adapt a preprocessed batch so that the prologue leaves it unchanged."""
        return batch


def _parse_preprocessor(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    modality = MODALITIES.load_class(MODALITIES.check_name(str(value.get("medium"))))
    preprocessor_type = modality.preprocessor_type
    return preprocessor_type.model_validate(preprocessor_type.stored_defaults | value)


# A Pydantic field that holds the preprocessor of any registered modality.
AnyPreprocessor = Annotated[SerializeAsAny[Preprocessor], BeforeValidator(_parse_preprocessor)]


def pad_and_stack(arrays: Sequence[Array]) -> Array:
    """Stack `arrays` into a batch, padding axis 0 of each with zeros to the longest."""
    batch = np.zeros((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(batch, arrays, strict=True):
        row[: len(array)] = array
    return batch


def batch_by_length(
    lengths: Sequence[int], batch_size: int, typical_length: int
) -> Iterator[list[int]]:
    """Yield batches of indices, shortest inputs first.

    Including its padding, a batch is no larger than `batch_size` inputs of `typical_length`.
    """
    batch: list[int] = []
    for index in np.argsort(lengths, kind="stable").tolist():
        padded_size = (len(batch) + 1) * max(lengths[index], typical_length)
        if batch and padded_size > batch_size * typical_length:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch
