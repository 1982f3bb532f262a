"""Format 1: the only module that knows the names in `model.json` and `model.safetensors`.

Each table maps names in the code to stored names. The stored names never change. After renaming
an attribute, change the left side of its entry: until then, saving raises `KeyError`.

A task, modality or module class that has no table is stored under its own names. So are
preprocessor fields, recipe keys, layer settings and scores, whose names are public.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel, ValidationError

from hubel import __version__
from hubel.config.recipe import Recipe
from hubel.config.registry import MODALITIES, TASKS
from hubel.config.validation import format_validation_error
from hubel.core.types import Array
from hubel.errors import ModelError
from hubel.storage.card import FORMAT_VERSION, ModelCard, TrainingSummary
from hubel.storage.key_table import KeyTable
from hubel.utils.files import format_json

if TYPE_CHECKING:
    from torch import nn

# Tensors by their stored names.
Weights = Mapping[str, Array]

SPLIT_COLUMNS = ("path", "label", "split", "group", "learnt", "digest", "perceptual_hash")
HELD_OUT_TENSORS = ("predictions", "targets", "groups")
# The key by which even a damaged `model.json` is recognized.
CARD_MARKER = b'"weights_digest"'


def _keep(*names: str) -> dict[str, str]:
    return {name: name for name in names}


_ABSTENTION = _keep("min_confidence", "recall_classes")
_TASK = KeyTable(
    {"name": "task", "class_names": "classes"},
    variants={
        "label": _keep("class_weight", "decision_weights") | _ABSTENTION,
        "multilabel": _keep("thresholds") | _ABSTENTION,
        "sequence": {"decoder": "reader"} | _ABSTENTION,
        "caption": {},
        "unlabelled": _keep("class_weight", "decision_weights"),
    },
    is_open=True,
)
_MODALITY_NETWORK = KeyTable(
    _keep("kind"),
    variants={
        "video": {"clip_shape": "shape", "channels": "width"},
        "audio": {"band_count": "bands", "channels": "width"},
        "text": {
            "vocabulary_size": "pieces",
            "trainable_token_count": "learnt_pieces",
            "embedding_size": "dimensions",
            "hidden_size": "width",
        },
    },
    is_open=True,
)
_HEAD = KeyTable(
    _keep("kind"),
    variants={
        "sequence": {
            "decoder": "reader",
            "feature_map_size": "grid",
            "position_count": "positions",
            "width": "width",
        },
        "caption": {
            "feature_map_size": "grid",
            "width": "width",
            "beam_width": "beams",
            "max_length": "longest",
        },
    },
    is_open=True,
)
_SCRATCH = KeyTable(
    {"input_shape": "shape"} | _keep("projection", "layers", "operations"),
    children={
        "projection": KeyTable(
            {"component_count": "components", "reconstructs_image": "as_picture"}
        ),
        "operations": KeyTable(_keep("operator", "arguments", "keywords")),
    },
)
_NETWORK = KeyTable(
    {
        "architecture": "arch",
        "license": "licence",
        "mean": "mean",
        "std": "std",
        "stage_names": "steps",
        "out_indices": "taps",
        "feature_widths": "widths",
        "rms_normalize": "level",
        "pools_deviations": "pools_deviations",
        "pools_colors": "pools_colors",
        "tile_grid": "tile_grid",
        "patch_count": "patch_count",
        "test_time_transforms": "views",
        "normalize_per_image": "evens_light",
        "scratch": "whole",
        "modality_network": "serial",
        "flip_aware": "sided",
        "head": "head",
        "scores_outputs": "scores_outputs",
        "ensemble_member": "partner",
    },
    children={
        "test_time_transforms": KeyTable(
            _keep("zoom", "shift") | {"horizontal_flip": "mirror", "invert": "negative"}
        ),
        "scratch": _SCRATCH,
        "modality_network": _MODALITY_NETWORK,
        "head": _HEAD,
    },
)
_NETWORK.children["ensemble_member"] = _NETWORK
_AUGMENTATION = KeyTable(
    {
        "rotation_degrees": "rotation",
        "scale": "scale",
        "translation": "crop",
        "min_crop_area": "resized_crop",
        "brightness": "light",
        "saturation": "colour",
        "horizontal_flip": "mirror",
        "vertical_flip": "upside_down",
        "time_mask": "time_mask",
        "frequency_mask": "frequency_mask",
        "token_dropout": "word_dropout",
    },
    is_open=True,
)
_TRAINER = KeyTable(
    {
        "trains_head": "own_head",
        "trainable_fraction": "depth",
        "epochs": "epochs",
        "early_stopping_patience": "patience",
        "batch_size": "batch_size",
        "optimizer": "optimiser",
        "learning_rate": "learning_rate",
        "momentum": "momentum",
        "schedule": "schedule",
        "warmup_fraction": "warm_up",
        "weight_decay": "weight_decay",
        "label_smoothing": "label_smoothing",
        "augmentation": "augmentation",
        "progressive_resizing": "rising_size",
        "sync_batchnorm": "shared_norms",
        "scale_head_rate_by_fan_in": "slow_head",
        "crop_length": "excerpt",
        "adversarial_epsilon": "adversarial",
        "fooling_fraction": "fooling",
        "step_count": "steps",
    },
    children={"augmentation": _AUGMENTATION},
    is_open=True,
)
# The training tables are open so that entries from a newer release are saved again. A test checks
# that they cover every field.
_TRAINING = KeyTable(
    {
        "method": "method",
        "validation_errors": "validation_errors",
        "sample_count": "examples",
        "unlabeled_count": "unlabelled",
        "skipped_count": "left_out",
        "refit_on_validation": "learnt_from_validation",
        "precision": "precision",
        "ridge": "head",
        "trainer": "tuning",
        "data_checksums": "data_checksums",
    },
    children={
        "ridge": KeyTable({"penalty": "penalty", "block_count": "blocks"}, is_open=True),
        "trainer": _TRAINER,
    },
    is_open=True,
)
_CARD = KeyTable(
    {
        "format_version": "format",
        "hubel_version": "hubel",
        "weights_digest": "weights_digest",
        "task": "target",
    }
    | _keep("preprocessing", "network", "recipe", "training", "calibration", "scores"),
    children={"task": _TASK, "network": _NETWORK},
)

# The stored name of each submodule, parameter and buffer that a class defines.
TENSOR_NAMES: dict[str, dict[str, str]] = {
    "Network": {
        "normalization": "normalise",
        "backbone": "encoder",
        "head": "head",
        "ood_detector": "familiarity",
        "ensemble_member": "partner",
    },
    "TimmClassifier": {"normalization": "normalise", "body": "body"},
    "Normalize": _keep("mean", "std") | {"projection": "project"},
    "PcaProjection": {"mean_image": "centre", "components": "directions", "gains": "gains"},
    "Backbone": {"stages": "steps"},
    "PooledStage": {"spatial_layers": "grid", "neck": "neck"},
    "TimmFeatures": _keep("model"),
    "Residual": _keep("branch", "shortcut"),
    "Head": {"center": "centre"} | _keep("scale", "linear"),
    "OodDetector": {"scorers": "views", "distance_stds": "units"}
    | _keep("threshold", "output_scorer"),
    "OutputScorer": _keep("slope", "offset", "weights", "threshold"),
    "MahalanobisDistance": {"center": "centre", "components": "directions", "shrinkage": "shrink"}
    | _keep("scale", "class_means"),
    "BidirectionalGru": {"forward_gru": "forwards", "backward_gru": "backwards"},
    "ClipEncoder": _keep("layers"),
    "ClipAggregator": {"encoder": "tower"},
    "TwoStreamEncoder": {"context_stream": "context", "fovea_stream": "centre"},
    "FrameBackboneStage": {"normalization": "normalise"},
    "MaskedConvBlock": {"conv": "convolution", "norm": "norm"},
    "TokenEmbedding": {"trainable": "learnt", "frozen_weight": "fixed"},
    "TextCnn": {"convs": "filters"},
    "RecognitionHead": {"column_encoder": "columns", "position_projection": "positions"},
    "CaptionHead": {
        "global_projection": "gist",
        "value_projection": "values",
        "key_projection": "keys",
        "query_projection": "query",
        "position_embedding": "places",
        "token_embedding": "words",
        "attention_gru": "following",
        "language_gru": "joining",
    },
}

# The Pydantic error types for a key or a value that this release does not define.
_UNKNOWN_NAME_ERRORS = {"extra_forbidden", "literal_error", "enum", "union_tag_invalid"}
# The fields whose class is looked up in a registry, each with the key that holds its name.
_REGISTERED_FIELDS = {
    "task": ("name", TASKS),
    "head": ("kind", TASKS),
    "preprocessing": ("medium", MODALITIES),
    "modality_network": ("kind", MODALITIES),
}


def format_card(card: ModelCard) -> str:
    """Return the text of `model.json`."""
    fields = card.model_dump(mode="json") | {"training": encode_training_summary(card.training)}
    return format_json(_CARD.translate(fields, to_stored=True), indent=1) + "\n"


def encode_training_summary(summary: TrainingSummary) -> dict[str, Any]:
    """Return the `training` object of `model.json` and of `train --json`."""
    set_fields = summary.model_fields_set - {"unsupported_fields"}
    fields = summary.unsupported_fields | summary.model_dump(mode="json", include=set_fields)
    return dict(_TRAINING.translate(fields, to_stored=True))


def parse_card(text: str | bytes, source: object) -> ModelCard:
    """Parse the text of `model.json`. Messages call it `source`.

    Raises:
        ModelError: If the text is corrupt, or needs a newer release.
    """
    try:
        fields = _CARD.translate(json.loads(text), to_stored=False)
        version = int(fields["format_version"])
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError) as error:
        raise ModelError(
            f"{source} is corrupt, or was not written by Hubel. Copy the model again."
        ) from error
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{source} has format {version}, from a newer Hubel. This version ({__version__}) "
            f"reads up to format {FORMAT_VERSION}. Upgrade Hubel to open it."
        )
    # The recipe and the training summary only record the run, so they never prevent loading.
    if isinstance(fields.get("recipe"), dict):
        fields["recipe"] = _select_valid_fields(Recipe, fields["recipe"])
    if isinstance(fields.get("training"), dict):
        training = _TRAINING.translate(fields["training"], to_stored=False)
        valid = _select_valid_fields(TrainingSummary, training)
        unsupported = {name: value for name, value in training.items() if name not in valid}
        fields["training"] = valid | {"unsupported_fields": unsupported}
    try:
        return ModelCard.model_validate(fields)
    except ValidationError as error:
        is_newer = _parse_version(fields.get("hubel_version")) > _parse_version(__version__)
        reason = _use_stored_names(format_validation_error(error))
        if is_newer or any(map(_is_unknown_name, error.errors())):
            raise ModelError(
                f"{source} is from a newer Hubel. This version ({__version__}) does not support a "
                f"setting that may affect predictions ({reason}). Upgrade Hubel to open it."
            ) from error
        raise ModelError(f"{source} is corrupt ({reason}). Copy the model again.") from error


def _select_valid_fields(config_type: type[BaseModel], fields: dict[str, Any]) -> dict[str, Any]:
    with suppress(ValidationError):
        config_type.model_validate(fields)
        return fields
    valid: dict[str, Any] = {}
    # Two passes, because a field can be valid only together with a later one (`task`, `arch`).
    for name, value in [*fields.items(), *fields.items()]:
        with suppress(ValidationError):
            config_type.model_validate(valid | {name: value})
            valid[name] = value
    return valid


def _is_unknown_name(detail: Mapping[str, Any]) -> bool:
    field_name = detail["loc"][-1] if detail["loc"] else None
    if field_name in _REGISTERED_FIELDS and isinstance(detail["input"], dict):
        key, registry = _REGISTERED_FIELDS[str(field_name)]
        if key in detail["input"] and str(detail["input"][key]) not in registry:
            return True
    return detail["type"] in _UNKNOWN_NAME_ERRORS


def _use_stored_names(message: str) -> str:
    """Make a validation message name the keys that the user finds in `model.json`."""
    names = _CARD.names | _NETWORK.names | {"class_names": "classes"}
    return re.sub(r"\w+", lambda match: names.get(match[0], match[0]), message)


def _parse_version(version: object) -> list[int]:
    """Return the major, minor and patch numbers."""
    return [int(number) for number in re.findall(r"\d{1,9}", str(version))[:3]]


def encode_weights(module: "nn.Module") -> Weights:
    """Return the state dict of `module` as NumPy arrays under their stored names."""
    return {
        _get_stored_tensor_name(module, name): tensor.cpu().contiguous().numpy()
        for name, tensor in module.state_dict().items()
    }


def decode_weights(module: "nn.Module", weights: Weights) -> Weights:
    """Return `weights` under the names in the state dict of `module`. Unknown names are kept."""
    names = {_get_stored_tensor_name(module, name): name for name in module.state_dict()}
    return {names.get(stored_name, stored_name): array for stored_name, array in weights.items()}


def _get_stored_tensor_name(root: object, name: str) -> str:
    owner, stored_parts = root, []
    for attribute in name.split("."):
        stored_parts.append(_get_stored_attribute(type(owner), attribute))
        owner = getattr(owner, attribute, None)
    return ".".join(stored_parts)


def _get_stored_attribute(module_type: type, attribute: str) -> str:
    for base in module_type.__mro__:
        if attribute in (names := _get_tensor_table(base)):
            return names[attribute]
    if _get_tensor_table(module_type):
        raise KeyError(f"{__name__} has no stored name for {module_type.__name__}.{attribute}")
    return attribute


def _get_tensor_table(module_type: type) -> dict[str, str]:
    # Classes of timm or of the user can have the same names as those in `TENSOR_NAMES`.
    is_builtin = module_type.__module__.startswith("hubel.")
    return TENSOR_NAMES.get(module_type.__name__, {}) if is_builtin else {}


def compute_weights_digest(weights: Weights) -> str:
    """Return a hash of the stored names and the values of `weights`."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(weights[name]).data)
    return digest.hexdigest()[:32]
