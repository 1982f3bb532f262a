"""The PyTorch engines: `TorchEngine` for prediction, and `FeatureEngine` for feature extraction."""

import copy
import math
import threading
from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, override

import torch
from torch import Tensor

from hubel.config.effort import DEFAULT_BACKBONE
from hubel.core.types import Array
from hubel.errors import UsageError
from hubel.inference.engines.base import (
    ACTIVATIONS,
    EMBEDDINGS,
    FEATURES,
    LOGITS,
    NO_NETWORK_MESSAGE,
    OOD_SCORES,
    InferenceEngine,
    Outputs,
    concatenate_outputs,
)
from hubel.nn.heads import Head
from hubel.nn.network import BaseNetwork, Network
from hubel.nn.ood import OutputScorer
from hubel.runtime.cpu.onednn_inference import prepack_weights
from hubel.runtime.device import DeviceContext
from hubel.runtime.fusion import fuse_batchnorm
from hubel.storage.format_v1 import Weights, encode_weights
from hubel.utils.logging import logger

# One batch computes while the next is transferred. More would only multiply the activation memory.
MAX_CONCURRENT_GPU_BATCHES = 2
# Just below the largest float16 value.
_MAX_ACTIVATION = 6e4

# These are global, because engines share devices and must stay picklable.
_OPTIMIZATION_LOCK = threading.Lock()
_GPU_SEMAPHORES: dict[torch.device, threading.Semaphore] = {}


class BaseTorchEngine[NetworkT: BaseNetwork](InferenceEngine):
    """Runs an optimized copy of a network, and halves a batch that exhausts the GPU's memory.

    Attributes:
        source_network: The original network, for read-only use.
        device_context: The device that the network is on, and the precision.
    """

    def __init__(self, network: NetworkT, device_context: DeviceContext) -> None:
        self.source_network = network
        self.device_context = device_context
        self._optimized_network: NetworkT | None = None
        # The most array elements per forward pass. Unlike a row count, this suits any input length.
        self._max_batch_elements = math.inf

    def __getstate__(self) -> dict[str, object]:
        # Packed weights cannot be pickled.
        return vars(self) | {"_optimized_network": None}

    @property
    @override
    def cache_key(self) -> str:
        return f"torch {torch.__version__}, {self.device_context}{', int8' * self.uses_int8}"

    @property
    def uses_int8(self) -> bool:
        """Whether the backbone's linear layers are quantized."""
        return False

    @property
    @override
    def worker_count(self) -> int:
        return self.device_context.worker_count

    @override
    def configure_threads(self, exclusive: bool) -> None:
        self.device_context.configure_threads(exclusive)

    @override
    def get_batch_size(self, input_cost: int) -> int:
        return self.device_context.get_batch_size(input_cost)

    @override
    def run_batch(self, batch: Array) -> Outputs:
        if len(batch) == 1 or batch.size <= self._max_batch_elements:
            try:
                return self._run_forward_pass(batch)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
            # Retry outside the handler, whose traceback keeps the failed activations allocated.
            self._reduce_batch_limit(batch)
        middle = math.ceil(len(batch) / 2)
        return concatenate_outputs(map(self.run_batch, (batch[:middle], batch[middle:])))

    @abstractmethod
    def _compute_outputs(self, network: NetworkT, inputs: Tensor) -> dict[str, Tensor]: ...

    def _get_fused_network(self) -> NetworkT:
        return fuse_batchnorm(self.source_network)

    def _run_forward_pass(self, batch: Array) -> Outputs:
        context = self.device_context
        with _OPTIMIZATION_LOCK:
            if self._optimized_network is None:
                self._optimized_network = prepack_weights(
                    self._get_fused_network(), context, quantize=self.uses_int8
                )
            network = self._optimized_network
        with (
            _limit_concurrency(context),
            torch.inference_mode(),
            context.enforce_precision(),
            context.autocast(),
        ):
            outputs = self._compute_outputs(network, context.create_input(batch))
            return {name: tensor.cpu().numpy() for name, tensor in outputs.items()}

    def _reduce_batch_limit(self, failed_batch: Array) -> None:
        batch_size = math.ceil(len(failed_batch) / 2)
        if (element_count := batch_size * failed_batch[0].size) < self._max_batch_elements:
            self._max_batch_elements = element_count
            logger.info(
                f"{self.device_context.device} ran out of memory with a batch size of "
                f"{len(failed_batch)}. Continuing with {batch_size}."
            )


class TorchEngine(BaseTorchEngine[BaseNetwork]):
    """Runs a whole model.

    Attributes:
        fused_network: The network with batch normalization fused. It supports gradients.
    """

    has_network = True

    def __init__(self, network: BaseNetwork, device_context: DeviceContext) -> None:
        device_context.move_module(network.eval().requires_grad_())
        super().__init__(network, device_context)
        self.fused_network = fuse_batchnorm(network)

    @property
    @override
    def network(self) -> BaseNetwork:
        # Drop the optimized copies, because a caller's edit through `.data` cannot be detected.
        self.fused_network = self._optimized_network = self.source_network
        return self.source_network

    @override
    def get_weights(self) -> Weights:
        return encode_weights(self.source_network)

    @torch.no_grad()
    def with_scaled_logits(self, factor: float) -> "TorchEngine":
        """Return an engine for a copy of the network, whose linear heads are scaled by `factor`."""
        network = copy.deepcopy(self.source_network)
        for module in network.modules():
            if isinstance(module, Head):
                for parameter in module.linear.parameters():
                    parameter.mul_(factor)
            elif isinstance(module, OutputScorer):  # It undoes the calibration.
                module.slope.mul_(factor)
                module.offset.mul_(factor)
        return TorchEngine(network, self.device_context)

    @override
    def _get_fused_network(self) -> BaseNetwork:
        return self.fused_network

    @override
    def _compute_outputs(self, network: BaseNetwork, inputs: Tensor) -> dict[str, Tensor]:
        logits, ood_scores, embeddings = network.compute_outputs(inputs)
        return {LOGITS: logits, OOD_SCORES: ood_scores, EMBEDDINGS: embeddings}


class FeatureEngine(BaseTorchEngine[Network]):
    """Runs a network up to its pooled features.

    The optimized copy is made on the first batch, so a fully cached pass never makes it.

    Args:
        network: A network in evaluation mode, which is already on the device.
        device_context: The device and the precision.
        start_stage: If not 0, the inputs are the activations that enter this backbone stage.
        activation_stage: If not 0, also output the input of this stage, as channels-last float16.
    """

    def __init__(
        self,
        network: Network,
        device_context: DeviceContext,
        *,
        start_stage: int = 0,
        activation_stage: int = 0,
    ) -> None:
        super().__init__(network, device_context)
        self._start_stage = start_stage
        self._activation_stage = activation_stage

    @property
    @override
    def uses_int8(self) -> bool:
        # Other weights can have outlier channels, which would leave the rest too few levels.
        config = self.source_network.config
        is_default_backbone = config.architecture == DEFAULT_BACKBONE
        # A mean over many tiles varies so little that the rounding would shift its OOD score.
        return self.device_context.allows_int8 and is_default_backbone and not config.tile_grid

    @override
    def _compute_outputs(self, network: Network, inputs: Tensor) -> dict[str, Tensor]:
        if self._start_stage:
            return {FEATURES: network.compute_features_from(self._start_stage, inputs)}
        if not (stage := self._activation_stage):
            return {FEATURES: network.compute_features(inputs)}
        activations = network.backbone.compute_stage_input(stage, network.normalization(inputs))
        # Convert first, because the next stage may modify `activations` in place.
        stored = activations.float().clamp(-_MAX_ACTIVATION, _MAX_ACTIVATION).half()
        features = network.compute_features_from(stage, activations)
        return {FEATURES: features, ACTIVATIONS: stored.permute(0, 2, 3, 1)}


def require_torch_engine(engine: InferenceEngine) -> TorchEngine:
    """Return `engine`, or raise `UsageError` if it has no PyTorch network."""
    if not isinstance(engine, TorchEngine):
        raise UsageError(NO_NETWORK_MESSAGE)
    return engine


def _limit_concurrency(device_context: DeviceContext) -> AbstractContextManager[Any]:
    if device_context.is_cpu:
        return nullcontext()
    semaphore = threading.Semaphore(MAX_CONCURRENT_GPU_BATCHES)
    return _GPU_SEMAPHORES.setdefault(device_context.device, semaphore)
