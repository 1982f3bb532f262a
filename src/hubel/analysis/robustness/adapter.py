"""`ModelAdapter`: an image classifier as a batched, differentiable function of its pixels."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from hubel.core.capabilities import Capability
from hubel.core.categorical import require_categorical
from hubel.core.types import PixelArray
from hubel.errors import ModelError
from hubel.inference.engines.base import LOGITS
from hubel.inference.engines.pytorch import require_torch_engine
from hubel.inference.model import Model, Prediction
from hubel.nn.hooks import count_flops
from hubel.nn.perturbations import MAX_PIXEL_VALUE, sample_uniform_noise
from hubel.runtime.cpu.onednn_gradients import use_fast_gradients
from hubel.utils.threads import map_parallel

_NON_FINITE_MESSAGE = (
    "The model's output is NaN or infinite, so its robustness cannot be measured. "
    "Its weights may be corrupt: restore the model's files, or train it again."
)


class ModelAdapter:
    """Converts between the network's input and files from which `predict` recovers that input.

    An *image* is a float tensor in 0..1 at the network's resolution. A *canvas* is an 8-bit array
    that holds an image at its center, surrounded by any margin that the preprocessing crops off.

    Args:
        model: An image classifier with a PyTorch network.
        capability: The operation that `model` must support.

    Attributes:
        input_shape: The network's channels (1 for a grayscale network), height and width.
        canvas_preprocessor: Decodes an input to a canvas.
    """

    def __init__(self, model: Model, capability: Capability) -> None:
        card = model.card
        card.require_capability(capability)
        engine = require_torch_engine(model.engine)
        self.model = model
        self.task = require_categorical(card.task, capability.value)
        self.device_context = engine.device_context
        self._is_grayscale = bool(card.network and card.network.is_grayscale)
        # Reading `engine.network` instead would disable the engine's optimized inference.
        self._network = copy.deepcopy(engine.fused_network).requires_grad_(False)

        height, width, _ = card.preprocessing.shape
        self.input_shape = (1 if self._is_grayscale else 3, height, width)
        self.canvas_preprocessor = card.preprocessing.include_crop_margin()
        canvas_height, canvas_width, _ = self.canvas_preprocessor.shape
        top = round((canvas_height - height) / 2)
        left = round((canvas_width - width) / 2)
        self._image_region = np.s_[:, top : top + height, left : left + width]

    def __call__(self, images: Tensor) -> Tensor:
        """Return the logits of one batch, with gradients."""
        context = self.device_context
        with context.enforce_precision(), context.autocast(), use_fast_gradients(context):
            logits: Tensor = self._network(images)
        return logits.float()

    def map_batches(
        self, function: Callable[..., tuple[Tensor, ...]], *tensors: Tensor
    ) -> list[Tensor]:
        """Apply `function` to batches of `tensors` on all workers, and concatenate its results."""
        rows_per_worker = math.ceil(len(tensors[0]) / self.device_context.worker_count)
        batch_size = max(min(self.model.predictor.batch_size, rows_per_worker), 1)
        batches = zip(*(tensor.split(batch_size) for tensor in tensors), strict=True)
        results = map_parallel(self.device_context, lambda batch: function(*batch), batches)
        with self.device_context.enforce_precision():
            return [torch.cat(parts) for parts in zip(*results, strict=True)]

    def predict_logits(self, images: Tensor) -> Tensor:
        """Like `predict_batch_logits`, for any number of `images`."""
        [logits] = self.map_batches(lambda batch: (self.predict_batch_logits(batch),), images)
        return logits

    def predict_batch_logits(self, images: Tensor) -> Tensor:
        """Return the engine's logits for one batch of `images`, which are rounded to 8 bits."""
        logits = self.model.engine.run_batch(_convert_to_pixels(images))[LOGITS]
        if not np.isfinite(logits).all():
            raise ModelError(_NON_FINITE_MESSAGE)
        return torch.from_numpy(logits).to(images.device)

    def sample_noise(self, images: Tensor) -> Tensor:
        """Return uniform noise in 0..1 in the shape of `images`."""
        return sample_uniform_noise(images, len(images), self._is_grayscale)

    def crop_images(self, canvases: PixelArray) -> Tensor:
        """Return the images that the network sees of `canvases`."""
        return self.device_context.create_input(np.ascontiguousarray(canvases[self._image_region]))

    def paste_images(self, images: Tensor, backgrounds: PixelArray | None = None) -> PixelArray:
        """Return canvases that hold `images`, with the margins of `backgrounds` or gray ones."""
        canvases = np.empty((len(images), *self.canvas_preprocessor.shape), np.uint8)
        canvases[:] = 128 if backgrounds is None else backgrounds
        canvases[self._image_region] = _convert_to_pixels(images)
        return canvases

    def count_flops(self) -> int:
        """Return the FLOPs of a forward pass on one image."""
        _, height, width = self.input_shape
        return count_flops(
            self, torch.zeros(1, 3, height, width, device=self.device_context.device)
        )


def predict_images(model: Model, canvases: PixelArray) -> list[Prediction]:
    """Return `model.predict` of each canvas, or raise `ModelError` if an output is not finite."""
    predictions = model.predict(list(canvases))
    # An array always decodes, so an error can only come from the network.
    if any(prediction.error for prediction in predictions):
        raise ModelError(_NON_FINITE_MESSAGE)
    return predictions


def _convert_to_pixels(images: Tensor) -> PixelArray:
    pixels = (images * MAX_PIXEL_VALUE).round().byte()
    return pixels.permute(0, 2, 3, 1).contiguous().cpu().numpy()
