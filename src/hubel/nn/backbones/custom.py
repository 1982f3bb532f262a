"""A user's own `nn.Module` as a backbone."""

import copy
from threading import get_ident
from typing import cast, override

import torch
from torch import Tensor, nn

from hubel.errors import UsageError
from hubel.nn.backbones.base import PooledStage
from hubel.nn.hooks import ModuleCall, probe_module, trace_calls


class InputRecorder(nn.Module):
    """Replaces a module's classifier, and records its input separately for each thread."""

    def __init__(self) -> None:
        super().__init__()
        self.inputs_by_thread: dict[int, Tensor] = {}

    @override
    def forward(self, x: Tensor) -> Tensor:
        self.inputs_by_thread[get_ident()] = x
        return x


class CustomModule(nn.Module):
    """Returns one feature vector per image from a user's `module`.

    That is the input of the `InputRecorder` at `recorder_name` if there is one, or else the
    module's output, averaged over any spatial axes.
    """

    # `Tensor.view` is common in user code, and fails on channels-last tensors.
    requires_contiguous_layout = True
    supports_deepcopy = False

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.recorder_name: str | None = None

    @override
    def forward(self, x: Tensor) -> Tensor:
        output = self.module(x.contiguous())
        if self.recorder_name is not None:
            recorder = cast(InputRecorder, self.module.get_submodule(self.recorder_name))
            return recorder.inputs_by_thread.pop(get_ident())
        if not isinstance(output, Tensor) or output.ndim not in (2, 4):
            is_tensor = isinstance(output, Tensor)
            actual = f"the shape {tuple(output.shape)}" if is_tensor else type(output).__name__
            raise UsageError(
                f"The module returns {actual}. Return one vector or feature map per image."
            )
        return output.mean((2, 3)) if output.ndim == 4 else output


def wrap_custom_module(
    module: nn.Module, inputs: Tensor, output_count: int
) -> tuple[PooledStage, nn.Linear | None]:
    """Copy `module` to the CPU in float32, and split off its classifier.

    Args:
        module: The user's network. It is not modified.
        inputs: A batch of images on which to trace it.
        output_count: The task's `output_count`.

    Returns:
        The stage, and the last linear layer if that produces the module's `output_count` logits.

    Raises:
        UsageError: If `module` fails on `inputs`, or returns neither vectors nor feature maps.
    """
    wrapper = CustomModule(copy.deepcopy(module).to("cpu", torch.float32)).eval()
    stage = PooledStage(nn.Sequential(), wrapper)
    calls: list[ModuleCall] = []
    with trace_calls(
        wrapper.module, calls.append, predicate=lambda layer: isinstance(layer, nn.Linear)
    ):
        output = probe_module(wrapper, inputs, "The module")
    if not calls or calls[-1].output.shape != (len(inputs), output_count):
        return stage, None
    *earlier_calls, last_call = calls
    logits = last_call.output
    activations = logits, logits.log_softmax(1), logits.softmax(1), logits.sigmoid()
    is_reused = any(call.name == last_call.name for call in earlier_calls)
    if is_reused or not any(map(output.equal, activations)):
        return stage, None
    wrapper.recorder_name = last_call.name
    wrapper.module.set_submodule(last_call.name, InputRecorder())
    return stage, cast(nn.Linear, last_call.module)
