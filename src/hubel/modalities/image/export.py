"""The resizing that an ONNX export of an image model contains, and images that verify it."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx
from PIL import Image

from hubel.core.dataset import Sample
from hubel.core.types import Array
from hubel.data.decoding import measure_samples
from hubel.modalities.image.preprocessing import ImagePreprocessor
from hubel.utils.images import create_thumbnail
from hubel.utils.logging import logger

_MIN_IMAGE_COUNT = 2
_MIN_IMAGE_SIZE = 1024
# With these attributes, ONNX resizes as Pillow does.
_RESIZE_MODES = {"bicubic": 'mode = "cubic", cubic_coeff_a = -0.5', "bilinear": 'mode = "linear"'}
_RESIZE_NODE = "Resize <antialias = 1, exclude_outside = 1, {mode}> (pictures, , , shape)"
_GRAPH = """
    resizing (uint8[batch, height, width, 3] pictures)
        => (uint8[batch, {height}, {width}, 3] {output})
    <int64[2] output_size = {{{height}, {width}}}, int64[1] channels = {{3}}{constants}>
    {{
        batch_size = Shape <end = 1> (pictures)
        {body}
    }}
"""
_RESIZE_BODY = """
    shape = Concat <axis = 0> (batch_size, output_size, channels)
    {output} = {resize}
"""
_CROP_CONSTANTS = (
    ", int64 size_before_crop = {{{size}}}, float half = {{0.5}}, int64[2] axes = {{1, 2}}"
)
_CROP_BODY = """
    input_size = Shape <start = 1, end = 3> (pictures)
    shorter_side = ReduceMin (input_size)
    product = Mul (input_size, size_before_crop)
    resized_size = Div (product, shorter_side)
    shape = Concat <axis = 0> (batch_size, resized_size, channels)
    resized = {resize}
    margins = Sub (resized_size, output_size)
    float_margins = Cast <to = 1> (margins)
    offsets = Mul (float_margins, half)
    rounded_offsets = Round (offsets)
    starts = Cast <to = 7> (rounded_offsets)
    ends = Add (starts, output_size)
    {output} = Slice (resized, starts, ends, axes)
"""


def build_resize_graph(preprocessor: ImagePreprocessor, output_name: str) -> onnx.GraphProto:
    """Return the graph that resizes decoded images as `preprocessor` does, into `output_name`."""
    resize = _RESIZE_NODE.format(mode=_RESIZE_MODES[preprocessor.interpolation])
    body = _CROP_BODY if preprocessor.centre_crop else _RESIZE_BODY
    constants = _CROP_CONSTANTS if preprocessor.centre_crop else ""
    graph = onnx.parser.parse_graph(
        _GRAPH.format(
            height=preprocessor.height,
            width=preprocessor.width,
            output=output_name,
            constants=constants.format(size=preprocessor.size_before_crop),
            body=body.format(output=output_name, resize=resize),
        )
    )
    # A prefix keeps the internal names from colliding with those of the traced network.
    internal_names = {name for node in graph.node for name in node.output} - {output_name}
    internal_names |= {tensor.name for tensor in graph.initializer}
    prefixed_names = {name: f"resizing.{name}" for name in internal_names}
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [prefixed_names.get(name, name) for name in names]
    for tensor in graph.initializer:
        tensor.name = prefixed_names[tensor.name]
    return graph


def read_export_images(
    preprocessor: ImagePreprocessor, samples: Sequence[Sample], count: int
) -> list[Array]:
    """Return up to `count` of `samples` before resizing, or else crops of two bundled photos."""
    count = max(count // math.prod(preprocessor.tile_grid or ()), _MIN_IMAGE_COUNT)
    size = max(_MIN_IMAGE_SIZE, preprocessor.height, preprocessor.width)
    decode = partial(preprocessor.decode_image, min_size=size)
    if images := measure_samples(samples, decode, False, count):
        return [np.asarray(create_thumbnail(image, 2 * size)) for image in images]
    from sklearn.datasets import load_sample_images

    logger.info("The training images are unavailable, so two bundled photos verify the export.")
    boxes = (0, 0, 640, 427), (200, 50, 500, 400), (300, 150, 390, 220)
    photos = map(Image.fromarray, load_sample_images().images)
    return [np.asarray(photo.crop(box)) for photo in photos for box in boxes][:count]
