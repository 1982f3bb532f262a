"""Inference with weights that are prepacked for oneDNN."""

import copy
from typing import Any, cast, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from hubel.runtime.cpu.int8_inference import Int8Linear
from hubel.runtime.device import DeviceContext

# The number of input rows for which oneDNN chooses the weight layout.
_ROW_COUNT_HINT = 2048
# The `approximate` argument of each GELU class that `_PackedLinear` can apply.
_GELU_APPROXIMATIONS = {"GELU": "none", "GELUTanh": "tanh"}


def prepack_weights[ModuleT: nn.Module](
    network: ModuleT, device_context: DeviceContext, *, quantize: bool = False
) -> ModuleT:
    """Convert the ConvNeXt blocks, ViT blocks and 1x1 convolutions of `network` to oneDNN kernels.

    Args:
        network: Any module. A submodule with `supports_deepcopy = False` disables the conversion.
        device_context: Where `network` runs.
        quantize: Whether the blocks' MLPs multiply in int8. All blocks must be ConvNeXt blocks.

    Returns:
        A copy that shares the parameters and supports neither gradients nor pickling, or `network`
        itself if nothing can be converted.
    """
    modules = list(network.modules()) if device_context.has_onednn else []
    dtype = torch.bfloat16 if device_context.uses_bfloat16 else torch.float32
    if (
        not any(_is_pointwise(module, dtype) or _is_packable_block(module) for module in modules)
        or not all(getattr(module, "supports_deepcopy", True) for module in modules)
        or (device_context.uses_bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported())
    ):
        return network
    shared_parameters = {id(parameter): parameter for parameter in network.parameters()}
    packed = copy.deepcopy(network, shared_parameters)
    for module in list(packed.modules()):
        if _is_pointwise(module, dtype):
            module.__class__ = _PointwiseConv2d
        elif _is_packable_block(module) and quantize:
            _quantize_convnext_block(module)
        elif _is_packable_block(module):
            _BLOCK_PACKERS[_get_class_path(module)](module, dtype)
    return packed


def _is_pointwise(module: nn.Module, dtype: torch.dtype) -> bool:
    """In bfloat16, PyTorch already dispatches every convolution to oneDNN."""
    if type(module) is not nn.Conv2d or dtype != torch.float32:
        return False
    return module.kernel_size == (1, 1) and module.padding == (0, 0)


def _get_class_path(module: nn.Module) -> str:
    """Classes are compared by name, because importing timm takes seconds."""
    return f"{type(module).__module__}.{type(module).__name__}"


def _is_packable_block(block: Any) -> bool:
    if _get_class_path(block) not in _BLOCK_PACKERS or type(block.mlp).__name__ != "Mlp":
        return False
    return isinstance(block.mlp.fc1, nn.Linear)


def _prepack_mlp(mlp: Any, dtype: torch.dtype, layer_scale: Tensor | None) -> None:
    """Move any GELU into `fc1`, and fold `layer_scale` into `fc2`."""
    approximation = _GELU_APPROXIMATIONS.get(type(mlp.act).__name__)
    if approximation:
        approximation = getattr(mlp.act, "approximate", approximation)
        mlp.act = nn.Identity()
    mlp.fc1 = _PackedLinear(mlp.fc1, dtype, gelu_approximation=approximation)
    mlp.fc2 = _PackedLinear(mlp.fc2, dtype, layer_scale)


def _prepack_attention(attention: Any, dtype: torch.dtype, layer_scale: Tensor | None) -> None:
    """Pack the projections, and fuse `layer_scale` into the last one."""
    # With a separate `q_bias`, EVA reads `qkv.weight` instead of calling the layer.
    if attention.qkv is not None and getattr(attention, "q_bias", None) is None:
        attention.qkv = _PackedLinear(attention.qkv, dtype)
    attention.proj = _PackedLinear(attention.proj, dtype, layer_scale)


def _prepack_convnext_block(block: Any, dtype: torch.dtype) -> None:
    _prepack_mlp(block.mlp, dtype, block.gamma)
    block.gamma = None


def _quantize_convnext_block(block: Any) -> None:
    mlp, layer_scale = block.mlp, block.gamma
    mlp.fc1 = Int8Linear(mlp.fc1.weight, mlp.fc1.bias, follows_gelu=False)
    mlp.act = _InPlaceGelu()
    mlp.fc2 = Int8Linear(
        mlp.fc2.weight * layer_scale[:, None], mlp.fc2.bias * layer_scale, follows_gelu=True
    )
    block.gamma = None


def _prepack_vit_block(block: Any, dtype: torch.dtype) -> None:
    _prepack_attention(block.attn, dtype, getattr(block.ls1, "gamma", None))
    _prepack_mlp(block.mlp, dtype, getattr(block.ls2, "gamma", None))
    block.ls1 = block.ls2 = nn.Identity()


def _prepack_eva_block(block: Any, dtype: torch.dtype) -> None:
    _prepack_attention(block.attn, dtype, block.gamma_1)
    _prepack_mlp(block.mlp, dtype, block.gamma_2)
    block.gamma_1 = block.gamma_2 = None


_BLOCK_PACKERS = {
    "timm.models.convnext.ConvNeXtBlock": _prepack_convnext_block,
    "timm.models.vision_transformer.Block": _prepack_vit_block,
    "timm.models.eva.EvaBlock": _prepack_eva_block,
}


class _InPlaceGelu(nn.Module):
    @override
    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, torch.ops.aten.gelu_(x))


class _PointwiseConv2d(nn.Conv2d):
    """With one thread and a small batch, PyTorch would dispatch a 1x1 convolution to MKL."""

    @override
    def forward(self, x: Tensor) -> Tensor:
        return torch.mkldnn_convolution(
            x, self.weight, self.bias, (0, 0), self.stride, self.dilation, self.groups
        )


class _PackedLinear(nn.Module):
    """A linear layer whose weights are scaled once, and reordered for oneDNN where that is faster.

    Args:
        layer: The original layer.
        dtype: The precision of the computation.
        scale: A factor for each output.
        gelu_approximation: "none" or "tanh" to apply that GELU to the outputs.
    """

    @torch.no_grad()
    def __init__(
        self,
        layer: nn.Linear,
        dtype: torch.dtype,
        scale: Tensor | None = None,
        gelu_approximation: str | None = None,
    ) -> None:
        super().__init__()
        factor = 1 if scale is None else scale
        self.weight = (layer.weight.T * factor).T.to(dtype)
        self.bias = None if layer.bias is None else (layer.bias * factor).to(dtype)
        self.gelu_approximation = gelu_approximation
        # With only AVX2, MKL is as fast as oneDNN even on AMD, and oneDNN's fused GELU costs
        # more than a second pass over the outputs.
        if dtype != torch.float32 or torch.backends.cpu.get_cpu_capability() != "AVX2":
            # `torch.compile` emits these same operators, but it requires a C++ compiler.
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, _ROW_COUNT_HINT)

    @override
    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.weight.dtype)
        approximation = self.gelu_approximation
        if self.weight.is_mkldnn:
            activation = "gelu" if approximation else "none"
            output = torch.ops.mkldnn._linear_pointwise(
                x, self.weight, self.bias, activation, [], approximation or "none"
            )
            return cast(Tensor, output)
        output = functional.linear(x, self.weight, self.bias)
        if approximation:
            torch.ops.aten.gelu_(output, approximate=approximation)
        return output
