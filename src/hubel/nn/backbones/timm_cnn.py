"""Convolutional backbones from timm, by name or from a weights file."""

import difflib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, cast, override

import torch
from torch import Tensor, nn

from hubel.errors import ModelError, UsageError
from hubel.nn.backbones.base import Backbone, PooledStage
from hubel.nn.backbones.presets import PRESET_NAMES
from hubel.nn.backbones.weights import OFFLINE_REMEDY, download_file
from hubel.utils.logging import format_list, logger

# Tried in order on a weights file whose name does not identify its architecture.
_COMMON_ARCHITECTURES = (
    *(f"convnext_{size}" for size in ("tiny", "atto", "femto", "pico", "nano", "small", "base")),
    *(f"resnet{depth}" for depth in (18, 34, 50, 101, 152)),
    *(f"efficientnet_b{size}" for size in range(4)),
    "mobilenetv3_large_100",
    "mobilenetv3_small_100",
    "vgg16",
)
# A weights file may hold this many tensors that the backbone lacks: those of its classifier.
_MAX_UNEXPECTED_KEY_COUNT = 4
_SUGGESTION = "Try --arch resnet50 or convnext_tiny."


class TimmFeatures(nn.Module):
    """Runs a timm `model` up to its last feature map."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        if (output_format := getattr(model, "output_fmt", "NCHW")) != "NCHW":
            raise UsageError(
                f"This network has output_fmt={output_format}, but NCHW is required. {_SUGGESTION}"
            )
        self.model: Any = model

    @override
    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.model.forward_features(x))


class TimmModel(NamedTuple):
    """A timm model without its classifier, and the metadata of its weights."""

    name: str
    body: TimmFeatures
    pretrained_config: dict[str, Any]

    @property
    def config_fields(self) -> dict[str, Any]:
        """The fields of `NetworkConfig` that depend on the weights."""
        # A network with layer norms does not bound the magnitude of its residual stream.
        has_layer_norm = any(isinstance(module, nn.LayerNorm) for module in self.body.modules())
        return {
            "license": self.pretrained_config.get("license"),
            "mean": self.pretrained_config["mean"],
            "std": self.pretrained_config["std"],
            "rms_normalize": has_layer_norm,
        }


class TimmBackbone(Backbone):
    """The submodules of `body` in `stage_names`, as `nn.hooks.trace_stages` found them."""

    def __init__(
        self, body: TimmFeatures, stage_names: Sequence[str], out_indices: Sequence[int]
    ) -> None:
        super().__init__([body.get_submodule(name) for name in stage_names], out_indices)


class TimmStage(PooledStage):
    """The untrained timm model `name` with its own pooling, for training from scratch."""

    spatial_layers: TimmFeatures

    def __init__(self, name: str) -> None:
        super().__init__(create_timm_model(name).body, nn.Identity())

    @override
    def pool_features(self, feature_map: Tensor) -> Tensor:
        return cast(Tensor, self.spatial_layers.model.forward_head(feature_map))


def is_timm_name(name: str) -> bool:
    """Return whether `name` is an architecture that timm defines, with an optional tag."""
    # With a prefix such as `hf-hub:`, timm would download whatever the name refers to.
    return ":" not in name and _import_timm().is_model(name)


def get_pretrained_config(name: str) -> dict[str, Any]:
    """Return timm's `pretrained_cfg` for `name`, or raise `UsageError` if it is not a timm CNN."""
    timm = _import_timm()
    config = None
    if is_timm_name(name):
        with suppress(RuntimeError):  # The tag is unknown.
            config = timm.get_pretrained_cfg(name)
    if config is None:
        known_names = [*PRESET_NAMES, *timm.list_models(), *timm.list_pretrained()]
        matches = difflib.get_close_matches(name, known_names, cutoff=0.75)
        hint = f"Did you mean {format_list(matches)}?" if matches else "Check the name or the path."
        raise UsageError(
            f"arch='{name}' is not a timm model, a weights file or a model directory. {hint}"
        )
    if config.fixed_input_size or not config.pool_size:
        raise UsageError(f"{name} is not a convolutional network. {_SUGGESTION}")
    return dict(config.to_dict())


def create_timm_model(name: str) -> TimmModel:
    """Return the architecture `name` with randomly initialized weights."""
    pretrained_config = get_pretrained_config(name) | {"license": None}
    model = _import_timm().create_model(name, num_classes=0)
    return TimmModel(name, TimmFeatures(model), pretrained_config)


def load_timm_model(name_or_path: str) -> TimmModel:
    """Return a model with pretrained weights.

    Args:
        name_or_path: A timm model name, or the path of a state dict of a timm model.

    Raises:
        UsageError: If it is neither a file nor the name of a timm CNN.
        ModelError: If the weights cannot be downloaded, read or matched to an architecture.
    """
    path = Path(name_or_path).expanduser()
    if not path.is_file():
        body = TimmFeatures(load_timm_classifier(name_or_path))
        return TimmModel(name_or_path, body, get_pretrained_config(name_or_path))
    try:
        weights = _import_timm().models.load_state_dict(str(path), weights_only=True)
    except Exception as error:  # pickle and safetensors each raise their own types.
        raise ModelError(
            f"{path} is not a weights file that can be read safely. "
            "Save only the state dict, preferably as .safetensors."
        ) from error
    timm_model = create_timm_model(_infer_architecture(path, weights))
    timm_model.body.model.load_state_dict(weights, strict=False)
    return timm_model


def download_timm_weights(name: str) -> str:
    """Return the local path of the published weights of the timm model `name`."""
    config = get_pretrained_config(name)
    if not config.get("hf_hub_id"):
        raise ModelError(
            f"{name} has no pretrained weights on the Hugging Face Hub. {OFFLINE_REMEDY}"
        )
    return download_file(config["hf_hub_id"], config.get("hf_hub_filename") or "model.safetensors")


def load_timm_classifier(name: str) -> nn.Module:
    """Return the timm model `name` with its published weights and its own classifier."""
    # `custom_load` applies to the original authors' file formats, not to the copy on the Hub.
    overlay = {"file": download_timm_weights(name), "custom_load": False}
    model = _import_timm().create_model(name, pretrained=True, pretrained_cfg_overlay=overlay)
    return cast(nn.Module, model.eval())


def _import_timm() -> Any:
    """The import takes seconds, which a network of plain layers should not wait for."""
    import timm

    return timm


def _infer_architecture(path: Path, weights: dict[str, Tensor]) -> str:
    declared_names = [path.stem, path.parent.name]
    with suppress(OSError, ValueError, KeyError, TypeError):
        config = json.loads(path.with_name("config.json").read_bytes())
        declared_names.append(config["architecture"])
        declared_names.insert(0, f"{config['architecture']}.{config['pretrained_cfg']['tag']}")
    for name in [*declared_names, *_COMMON_ARCHITECTURES]:
        if is_timm_name(name) and _matches_weights(name, weights):
            if name not in declared_names:  # Some variants have identical shapes.
                logger.info(
                    f"Loading {path} as {name}. "
                    "If that is wrong, name the file after its timm architecture."
                )
            return name
    raise ModelError(
        f"Cannot determine the architecture of {path}. Name the file after its timm architecture, "
        "as in resnet50.safetensors, or put timm's config.json beside it."
    )


def _matches_weights(name: str, weights: dict[str, Tensor]) -> bool:
    try:
        with torch.device("meta"):
            expected = create_timm_model(name).body.model.state_dict()
    except UsageError:
        return False
    return len(weights.keys() - expected.keys()) <= _MAX_UNEXPECTED_KEY_COUNT and all(
        key in weights and weights[key].shape == tensor.shape
        for key, tensor in expected.items()
        if not key.endswith("num_batches_tracked")
    )
