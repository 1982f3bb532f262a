"""`DeviceContext`: the device, its precision, and how batches are distributed over its threads."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn

from hubel import ranks
from hubel.core.types import Array
from hubel.errors import UsageError
from hubel.utils.process import SharedOverride, limit_thread_count, override_attribute
from hubel.utils.threads import MAX_WORKER_COUNT, get_cpu_count

_MAX_INFERENCE_BATCH_SIZE = 256


@dataclass(frozen=True)
class DeviceContext:
    """Where and in which precision a network runs. It implements `utils.threads.WorkerPool`.

    Attributes:
        device: The torch device.
        uses_bfloat16: Whether `autocast` computes in bfloat16 rather than float32.
        thread_count: The number of CPU threads that all workers use together.
        allows_int8: Whether the features that a head is fitted to may be computed in int8.
            Predictions never are, so that they equal those of the export.
    """

    device: torch.device
    uses_bfloat16: bool
    thread_count: int = field(default_factory=lambda: min(torch.get_num_threads(), get_cpu_count()))
    allows_int8: bool = False

    @classmethod
    def select(cls, device: str | None = None, precision: str | None = None) -> Self:
        """Return the context for the requested device and precision.

        Args:
            device: A torch device name. The default is CUDA, else MPS, else the CPU.
            precision: `float32` or `bfloat16`. The default is bfloat16 if the device has native
                instructions for it, and otherwise float32 with `allows_int8` on an x86 CPU.

        Raises:
            UsageError: If `device` is not available or `precision` is unknown.
        """
        limit_thread_count()
        if precision not in (None, "float32", "bfloat16"):
            raise UsageError(f"precision='{precision}' is not supported. Use float32 or bfloat16.")
        is_distributed = ranks.get_world_size() > 1
        name = device or _get_default_device_name(is_distributed)
        if name.lower() == "cuda" and is_distributed:
            name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
        try:
            selected = torch.zeros(1, device=name.lower()).device
        except (RuntimeError, AssertionError, ImportError) as error:
            raise UsageError(f"device='{name}' is not available. Use --device cpu.") from error
        if selected.type == "cuda" and is_distributed:
            torch.cuda.set_device(selected)  # NCCL uses the current device.
        if precision:
            return cls(selected, uses_bfloat16=precision == "bfloat16")
        if _has_bfloat16(selected):
            return cls(selected, uses_bfloat16=True)
        return cls(selected, uses_bfloat16=False, allows_int8=_has_fast_int8(selected))

    def __str__(self) -> str:
        return f"{self.device.type}, {'bfloat16' if self.uses_bfloat16 else 'float32'}"

    @property
    def is_cpu(self) -> bool:
        """Whether the device is the CPU."""
        return self.device.type == "cpu"

    @property
    def has_onednn(self) -> bool:
        """Whether convolutions use oneDNN and matrix products use MKL, which is slower on AMD."""
        backends = torch.backends
        return self.is_cpu and backends.mkl.is_available() and backends.mkldnn.is_available()

    @property
    def worker_count(self) -> int:
        """The number of batches to run concurrently. MPS is not thread-safe."""
        return 1 if self.device.type == "mps" else min(self.thread_count, MAX_WORKER_COUNT)

    def configure_threads(self, exclusive: bool) -> None:
        """Give the calling thread all CPU threads if `exclusive`, or else one worker's part."""
        thread_count = self.thread_count if exclusive else self.thread_count // self.worker_count
        if torch.get_num_threads() != thread_count:
            torch.set_num_threads(thread_count)

    def autocast(self) -> AbstractContextManager[Any]:
        """Return a context in which forward passes use the selected precision."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.uses_bfloat16)

    def enforce_precision(self) -> AbstractContextManager[None]:
        """Return a context that disables TF32 for float32 on CUDA. Include any backward pass.

        `torch.export` and `cudnn.flags` read the legacy TF32 flag, and raise inside the context.
        """
        is_cuda_float32 = self.device.type == "cuda" and not self.uses_bfloat16
        return _WITHOUT_TF32 if is_cuda_float32 else nullcontext()

    def move_module(self, module: nn.Module) -> None:
        """Move `module` to the device, with its convolutions in channels-last layout.

        A submodule keeps its layout if it sets `requires_contiguous_layout = True`.
        """
        _convert_to_channels_last(module.to(self.device))

    def transfer(self, array: Array | Tensor) -> Tensor:
        """Copy `array` to the device, without waiting for the kernels that are queued there."""
        return torch.as_tensor(array).to(self.device, non_blocking=self.device.type == "cuda")

    def pin_array(self, array: Array) -> Tensor:
        """Return `array` as a CPU tensor, pinned on CUDA so that `transfer` does not block."""
        if self.device.type != "cuda":
            return torch.from_numpy(array)
        with torch.cuda.device(self.device):
            return torch.from_numpy(array).pin_memory()

    def create_input(self, array: Array | Tensor) -> Tensor:
        """Return a batch of preprocessed inputs on the device, in the form that a network takes."""
        return convert_input(self.transfer(array))

    def get_data_budget(self) -> int:
        """Return how many bytes of data may stay on the device. It is 0 for the CPU."""
        if self.device.type == "cuda":
            free_bytes, _ = torch.cuda.mem_get_info(self.device)
            return int(free_bytes) // 3
        return 0 if self.is_cpu else 2**30

    def get_batch_size(self, input_cost: int) -> int:
        """Return the inference batch size for inputs of `input_cost` pixels, or the equivalent."""
        # A CPU is fastest when the activations of a batch fit into its caches.
        cpu_budget = 2**19 if self.uses_bfloat16 else 2**18
        budget = cpu_budget if self.is_cpu else 2**22
        return min(max(budget // input_cost, 1), _MAX_INFERENCE_BATCH_SIZE)


def convert_input(batch: Tensor) -> Tensor:
    """Scale uint8 to 0..1, and move the channels of images and frames before height and width."""
    batch = batch.movedim(-1, -3) if batch.ndim > 3 else batch
    if batch.dtype == torch.uint8:
        return batch / 255
    return batch.float() if batch.is_floating_point() else batch


def _get_default_device_name(is_distributed: bool) -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() and not is_distributed else "cpu"


def _convert_to_channels_last(module: nn.Module) -> None:
    if isinstance(module, nn.Conv2d):
        module.to(memory_format=torch.channels_last)
    elif isinstance(module, nn.Conv3d):
        module.to(memory_format=torch.channels_last_3d)
    elif not getattr(module, "requires_contiguous_layout", False):
        for child in module.children():
            _convert_to_channels_last(child)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # Only x86 qualifies: PyTorch's bfloat16 kernels for Arm cover only the forward pass.
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def _has_fast_int8(device: torch.device) -> bool:
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


@contextmanager
def _disable_tf32() -> Iterator[None]:
    """TF32, which is cuDNN's default, keeps only ten mantissa bits of each factor."""
    cudnn: Any = torch.backends.cudnn
    with (
        override_attribute(cudnn.conv, "fp32_precision", "ieee"),
        override_attribute(cudnn.rnn, "fp32_precision", "ieee"),
    ):
        yield


_WITHOUT_TF32 = SharedOverride(_disable_tf32)
