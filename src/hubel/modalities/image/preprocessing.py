"""`ImagePreprocessor`: decodes an image and resizes it to the network's input size."""

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import not_
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, override

import numpy as np
from PIL import Image
from pydantic import Field, model_validator

from hubel.config.network import MAX_TILED_PIXELS, TileGrid
from hubel.config.recipe import Recipe
from hubel.config.validation import BandNumbers
from hubel.core.input_source import Content, InputSource
from hubel.core.matching import CopyMatcher
from hubel.core.preprocessor import FINGERPRINT_SIDE, Preprocessor
from hubel.core.types import Array, PixelArray
from hubel.errors import UsageError
from hubel.modalities.image.bit_depth import ValueRange
from hubel.modalities.image.decoding import decode_image, measure_image
from hubel.modalities.image.scaling import SCALE_NAMES, ScaleName, ValueStatistics, fit_range

if TYPE_CHECKING:
    import onnx

    from hubel.data.array_store import ArrayStore

# A JPEG is decoded at no less than this multiple of the input size, so that resizing averages away
# the difference from a full decode.
OVERSAMPLING = 4
_MAX_TILE_SIDE = 4096
# A tall, thin image would take gigabytes if it were widened before it is shortened.
_MAX_INTERMEDIATE_PIXELS = 2**24
# An index into `SCALE_NAMES` and a `ValueStatistics`. A measurement has one for each scale.
_MEASUREMENT = struct.Struct("<q4d")


class ImagePreprocessor(Preprocessor):
    """Produces uint8 RGB arrays of `height` x `width` x 3.

    Attributes:
        height: The input height.
        width: The input width.
        tile_grid: The rows and columns of equal tiles that the network divides the array into.
        interpolation: The resampling filter.
        scales: The value ranges that map images of more than 8 bits to 0..255.
        centre_crop: The fraction of the shorter side that is kept, as timm's `crop_pct`. Only
            pretrained ImageNet classifiers set it. Other models see the whole image.
        bands: The bands of a TIFF, DICOM or array input that become the channels, counted from 1.
        decoder_version: 1 in models that were trained on the first page and the first three bands
            of a TIFF, with nominal ranges, and on video frames without display transforms.
    """

    onnx_input_name: ClassVar = "pictures"
    has_variable_length: ClassVar = False
    stored_defaults: ClassVar = {"decoder_version": 1}

    medium: Literal["image"] = "image"
    height: int = Field(ge=1)
    width: int = Field(ge=1)
    tile_grid: TileGrid | None = Field(default=None, exclude_if=not_)
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"
    scales: dict[ScaleName, ValueRange] = Field(default_factory=dict)
    centre_crop: float | None = Field(default=None, ge=0.5, le=2)
    bands: BandNumbers | None = None
    decoder_version: Literal[1, 2] = 2

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        size = f"height={self.height} and width={self.width}"
        if max(self.tile_shape) > _MAX_TILE_SIDE or self.input_cost > MAX_TILED_PIXELS:
            raise ValueError(f"{size} exceed the maximum input size")
        if self.tile_grid and np.remainder(self.shape[:2], self.tile_grid).any():
            raise ValueError(f"{size} must be multiples of tile_grid={self.tile_grid}")
        return self

    @override
    def __call__(self, name: str, content: Content) -> PixelArray:
        image = self.decode_image(name, content, OVERSAMPLING * max(self.height, self.width))
        if not self.centre_crop:
            return np.asarray(self._resize_image(image, self.width, self.height))
        # Limit the aspect ratio first, because enlarging all of a thin image would take gigabytes.
        shorter_side = min(image.size)
        image = _crop_center(image, *(min(side, 16 * shorter_side) for side in image.size))
        width, height = (side * self.size_before_crop // shorter_side for side in image.size)
        resized = self._resize_image(image, width, height)
        return np.asarray(_crop_center(resized, self.width, self.height))

    def decode_image(self, name: str, content: Content, min_size: int | None = None) -> Image.Image:
        """Return the RGB image before resizing. A JPEG may be reduced to sides of `min_size`."""
        return decode_image(
            name, content, self.scales, min_size, bands=self.bands, is_legacy=self.is_legacy
        )

    @property
    def is_legacy(self) -> bool:
        """Whether the model was trained with version 1 of the decoder."""
        return self.decoder_version == 1

    @property
    @override
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, 3

    @property
    def tile_shape(self) -> tuple[int, int]:
        """The height and width of a tile. Without `tile_grid`, the whole array is one tile."""
        rows, columns = self.tile_grid or (1, 1)
        return self.height // rows, self.width // columns

    @property
    @override
    def description(self) -> str:
        selection = f" of bands {list(self.bands)}" if self.bands else ""
        tiles = "{1} x {0} tiles of ".format(*self.tile_grid) if self.tile_grid else ""
        height, width = self.tile_shape
        return f"{tiles}{width} x {height} pixels{selection}"

    @property
    @override
    def input_cost(self) -> int:
        return self.height * self.width

    @property
    def size_before_crop(self) -> int:
        """The shorter side of the resized image from which the center is cropped."""
        return max(int(self.height / (self.centre_crop or 1)), self.height)

    @override
    def compute_fingerprint(self, array: Array) -> bytes:
        size = FINGERPRINT_SIDE, FINGERPRINT_SIDE
        return Image.fromarray(array).resize(size, Image.Resampling.BOX).tobytes()

    @override
    def create_copy_matchers(
        self, fingerprints: "ArrayStore", arrays: "ArrayStore"
    ) -> Iterator[CopyMatcher]:
        from hubel.modalities.image.copies import create_aligning_matchers

        return create_aligning_matchers(fingerprints, arrays)

    @override
    def apply_recipe(self, recipe: Recipe) -> Self:
        # A run that starts from an earlier model keeps its bands, but gets the current decoder.
        return self.model_copy(update={"bands": recipe.bands or self.bands, "decoder_version": 2})

    @override
    def is_single_input(self, array: Any) -> bool:
        shape = tuple(array.shape)
        first, middle, last = shape
        has_few_bands = 4 * last < min(first, middle)
        if last in (1, 3, 4) or has_few_bands or self.bands or "channel_1" in self.scales:
            return True
        if first == 3 and not isinstance(array, np.ndarray):  # Tensors have the channels first.
            return True
        if first in (3, 4):
            raise UsageError(
                f"An array of shape {shape} is either one channels-first image or {first} "
                "grayscale images. Pass `[array]` for one image, or `list(array)` for several."
            )
        return False

    @override
    def read_uncropped_array(self, source: InputSource) -> Array:
        return self.model_copy(update={"centre_crop": None}).read_array(source)

    @override
    def include_crop_margin(self) -> Self:
        if not self.centre_crop:
            return self
        size = self.size_before_crop
        return self.model_copy(update={"height": size, "width": size, "centre_crop": 1})

    @override
    def measure_input(self, name: str, content: Content) -> bytes | None:
        if self.scales:
            return None
        statistics = measure_image(name, content, self.bands, is_legacy=self.is_legacy)
        rows = [_MEASUREMENT.pack(SCALE_NAMES.index(key), *row) for key, row in statistics.items()]
        return b"".join(rows) or None

    @override
    def fit_statistics(self, measurements: Sequence[bytes]) -> Self:
        statistics: dict[ScaleName, list[ValueStatistics]] = defaultdict(list)
        for name_index, *values in _MEASUREMENT.iter_unpack(b"".join(measurements)):
            statistics[SCALE_NAMES[name_index]].append(ValueStatistics(*values))
        scales = {name: fit_range(name, rows) for name, rows in statistics.items()}
        return self.model_copy(update={"scales": scales | self.scales})

    @override
    def clear_statistics(self) -> Self:
        return self.model_copy(update={"scales": {}})

    @override
    def build_onnx_prologue(self, output_name: str) -> "onnx.GraphProto":
        from hubel.modalities.image.export import build_resize_graph

        return build_resize_graph(self, output_name)

    @override
    def prepare_onnx_input(self, batch: Array) -> Array:
        margin = self.size_before_crop - self.height
        if not margin:
            return batch
        padding = round(margin / 2), margin - round(margin / 2)
        return np.pad(batch, [(0, 0), padding, padding, (0, 0)])

    def _resize_image(self, image: Image.Image, width: int, height: int) -> Image.Image:
        """Resize horizontally first, as ONNX does. Pillow's own order depends on the shape."""
        resample = Image.Resampling[self.interpolation.upper()]
        if width * image.height <= _MAX_INTERMEDIATE_PIXELS:
            image = image.resize((width, image.height), resample)
        return image.resize((width, height), resample)


def _crop_center(image: Image.Image, width: int, height: int) -> Image.Image:
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))
