"""`Recipe`: the settings of a training run that a user can choose."""

import tomllib
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    ValidationError,
    model_validator,
)

from hubel.config.layers import LayerList
from hubel.config.registry import MODALITIES, TASKS
from hubel.config.validation import (
    BandNumbers,
    Duration,
    FrozenConfig,
    OptionalFraction,
    format_validation_error,
)
from hubel.errors import UsageError

Effort = Literal["fast", "default", "best"]
Precision = Literal["float32", "bfloat16"]
RecognitionDecoder = Literal["ctc", "positions"]
OptimizerName = Literal["sgd", "adamw", "muon"]
ScheduleName = Literal["linear", "cosine", "step", "constant"]
InitializationName = Literal["he", "lecun", "xavier", "normal", "identity"]
NormalizationName = Literal["none", "mean", "mean_image", "standard", "pca", "whiten", "zca"]
ClassWeight = Literal["balanced", "none"] | dict[str, PositiveFloat]

MIN_TILE_SIZE = 32

# Values of `arch` for networks that have no architecture name. Model files store them.
LOCAL_WEIGHTS_ARCH = "local weights"
CUSTOM_MODULE_ARCH = "own module"
CUSTOM_LAYERS_ARCH = "own layers"
# Architectures with a self-supervised pretraining phase.
SELF_SUPERVISED_ARCHS = ("autoencoder", "dbn")

_KEY_ALIASES = {"optimizer": "optimiser", "normalize": "normalise", "color": "colour"}
_CASE_INSENSITIVE_KEYS = {
    *("effort", "precision", "medium", "task", "reader"),
    *("init", "normalise", "optimiser", "schedule", "class_weight"),
}


class Recipe(FrozenConfig):
    """How to train. A field left at None is chosen from the data and the hardware.

    Field names are the keys of a recipe file and the keyword arguments of `hubel.train`. The keys
    `optimizer`, `normalize` and `color` are accepted too.

    Attributes:
        effort: The trade-off between training time and accuracy.
        time: A limit on the run's duration, in seconds or as a string such as `10m`.
        seed: The seed of the split, the initialization and the augmentation.
        device: A torch device such as `cpu`, `cuda:1` or `mps`.
        precision: The floating-point type of the forward and backward passes.
        medium: The modality of the inputs.
        task: What the model predicts.
        path_column: The table column that holds file paths.
        text_column: The table column that holds texts.
        label_column: The table column that holds labels, or several 0/1 columns as `a,b,c`.
        group_column: The table column whose equal values stay on one side of a split.
        encoding: The character encoding of a table, such as `cp1252`.
        sheet: The name of the worksheet to read from a workbook.
        layout: Where the label is in a file's path below a directory or archive, as a pattern
            such as `{group}/{label}`, `{label}/images` or `{label}.*.jpg`.
        valid_share: The fraction of the samples that is held out for validation.
        learn_from_valid: Whether the final model is refit with the validation samples.
        arch: An architecture name, a weights file or a model directory to start from.
        layers: A network written as a list of layers.
        scratch: Whether to train without pretrained weights.
        size: The input resolution, as the side of a square with the same area.
        tile: The side of the tiles that images are divided into, in pixels of the original images.
            With 0, images are never tiled.
        bands: One to three bands or pages of TIFF, DICOM or array inputs, counted from 1.
        frames: The number of frames in a video clip.
        frame_rate: The frames per second at which clips are sampled.
        sample_rate: The audio sample rate in hertz.
        reader: The decoder for text recognition.
        beams: The beam width for captioning.
        init: The weight initialization of a network trained from scratch.
        normalise: The input normalization of a network trained from scratch.
        components: The number of principal components that `normalise` keeps.
        depth: The fraction of a pretrained backbone's computation that is fine-tuned.
        epochs: The number of training epochs.
        pretraining_epochs: The number of self-supervised epochs.
        patience: The number of epochs without improvement before early stopping.
        batch_size: The batch size, summed over all ranks.
        optimiser: The optimizer.
        learning_rate: The peak learning rate.
        momentum: The optimizer's momentum, or AdamW's first beta.
        schedule: The learning rate schedule after the warmup.
        warm_up: The fraction of the steps over which the learning rate rises.
        weight_decay: The weight decay of matrices and filters.
        label_smoothing: The label smoothing of the cross-entropy loss.
        class_weight: How much an error on each class counts: `balanced`, `none`, or a weight by
            class name. By default rare classes are favored where that costs little accuracy.
        augment: Whether to apply data augmentation.
        rotation: The maximum rotation in degrees.
        scale: The maximum relative change of scale, or of tempo for audio.
        crop: The maximum translation as a fraction of the side.
        resized_crop: The minimum area fraction of a random resized crop.
        light: The maximum relative change of brightness and contrast.
        colour: The maximum relative change of saturation and tint.
        mirror: Whether a horizontal flip preserves the label.
        upside_down: Whether a vertical flip preserves the label.
        time_mask: The maximum fraction of a spectrogram's frames that is masked.
        frequency_mask: The maximum fraction of a spectrogram's bands that is masked.
        word_dropout: The probability of dropping a token.
        rising_size: Whether to use progressive resizing.
        shared_norms: Whether batch normalization is synchronized across ranks.
        adversarial: The L-infinity epsilon of adversarial training.
        fooling: The number of fooling images added to a batch, as a fraction of its size.
        report: Whether to write `report.html`.
        tensorboard: Whether to write TensorBoard logs.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    effort: Effort = "default"
    time: Duration | None = None
    seed: int = Field(default=0, ge=0, lt=2**32)
    device: str | None = None
    precision: Precision | None = None

    medium: Annotated[str, AfterValidator(MODALITIES.check_name)] | None = None
    task: Annotated[str, AfterValidator(TASKS.check_name)] | None = None
    path_column: str | None = None
    text_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    layout: str | None = None
    valid_share: float | None = Field(default=None, gt=0, le=0.5)
    learn_from_valid: bool | None = None

    arch: str | None = None
    layers: LayerList | None = None
    scratch: bool = False
    size: int | None = Field(default=None, ge=8, le=1024)
    tile: int | None = Field(default=None, ge=0, lt=2**20)
    bands: BandNumbers | None = None
    frames: int | None = Field(default=None, ge=2, le=256)
    frame_rate: float | None = Field(default=None, gt=0, le=1000)
    sample_rate: int | None = Field(default=None, ge=4000, le=384_000)
    reader: RecognitionDecoder | None = None
    beams: int | None = Field(default=None, ge=1, le=32)
    init: InitializationName | None = None
    normalise: NormalizationName | None = None
    components: int | None = Field(default=None, ge=1)

    depth: float | None = Field(default=None, ge=0, le=1)
    epochs: int | None = Field(default=None, ge=0)
    pretraining_epochs: int | None = Field(default=None, ge=0)
    patience: int | None = Field(default=None, ge=1)
    batch_size: int | None = Field(default=None, ge=2)
    optimiser: OptimizerName | None = None
    learning_rate: float | None = Field(default=None, gt=0)
    momentum: float | None = Field(default=None, ge=0, lt=1)
    schedule: ScheduleName | None = None
    warm_up: float | None = Field(default=None, ge=0, lt=1)
    weight_decay: float | None = Field(default=None, ge=0)
    label_smoothing: float | None = Field(default=None, ge=0, lt=1)
    class_weight: ClassWeight | None = None

    augment: bool | None = None
    rotation: float | None = Field(default=None, ge=0, le=180)
    scale: float | None = Field(default=None, ge=0, le=0.9)
    crop: float | None = Field(default=None, ge=0, le=0.5)
    resized_crop: float | None = Field(default=None, gt=0, le=1)
    light: float | None = Field(default=None, ge=0, le=1)
    colour: float | None = Field(default=None, ge=0, le=1)
    mirror: bool | None = None
    upside_down: bool | None = None
    time_mask: float | None = Field(default=None, ge=0, le=0.9)
    frequency_mask: float | None = Field(default=None, ge=0, le=0.9)
    word_dropout: float | None = Field(default=None, ge=0, le=0.9)
    rising_size: bool | None = None

    shared_norms: bool = True

    adversarial: OptionalFraction = Field(default=None, gt=0, le=0.5)
    fooling: float | None = Field(default=None, gt=0, le=1)
    report: bool = True
    tensorboard: bool = False

    @model_validator(mode="before")
    @classmethod
    def _normalize_spelling(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        renamed = {_KEY_ALIASES.get(key, key): value for key, value in fields.items()}
        return {
            key: value.lower()
            if key in _CASE_INSENSITIVE_KEYS and isinstance(value, str)
            else value
            for key, value in renamed.items()
        }

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.layers and self.arch:
            raise ValueError(f"arch='{self.arch}' conflicts with `layers`: set only one of them")
        is_self_supervised = self.arch in SELF_SUPERVISED_ARCHS
        lacks_labels = self.task is not None and not TASKS.load_class(self.task).has_labels
        if (self.pretraining_epochs is not None or lacks_labels) and not is_self_supervised:
            raise ValueError("training without labels requires --arch autoencoder or dbn")
        if is_self_supervised and self.normalise not in (None, "standard"):
            raise ValueError(
                f"arch='{self.arch}' reconstructs standardized pixels: "
                f"remove normalise='{self.normalise}'"
            )
        if self.tile and self.tile < MIN_TILE_SIZE:
            raise ValueError(
                f"tile={self.tile} is the side of a tile in pixels: expected at least "
                f"{MIN_TILE_SIZE}, or 0 to disable tiling"
            )
        if self.components and self.normalise not in ("pca", "whiten", "zca"):
            raise ValueError(
                f"components={self.components} requires `normalise` to be pca, whiten or zca"
            )
        return self

    @classmethod
    def create(cls, base: "Recipe | str | Path | None" = None, **fields: Any) -> Self:
        """Create a recipe from `base` with `fields` overriding it.

        Args:
            base: A recipe, the path of a TOML file, or the name of a bundled recipe.
            **fields: Recipe fields.

        Returns:
            The validated recipe.

        Raises:
            UsageError: If the file cannot be read, or a field is unknown or invalid.
        """
        if isinstance(base, Recipe):
            fields = {name: getattr(base, name) for name in base.model_fields_set} | fields
        elif base is not None:
            fields = _read_recipe_file(base) | fields
        values = {
            key: str(value) if isinstance(value, Path) else value for key, value in fields.items()
        }
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            unknown_keys = [key for key in fields if key not in {*cls.model_fields, *_KEY_ALIASES}]
            suggestions = [
                match
                for key in unknown_keys
                for match in get_close_matches(key, cls.model_fields, 1)
            ]
            hint = f". Did you mean {', '.join(suggestions)}?" if suggestions else ""
            raise UsageError(f"Invalid recipe: {format_validation_error(error)}{hint}") from error

    def redact_paths(self) -> Self:
        """Return a copy whose `arch` is not a local path, for a model card that users share."""
        path = Path(self.arch or "").expanduser()
        is_local = self.arch and (path.is_file() or (path / "model.json").is_file())
        return self.model_copy(update={"arch": LOCAL_WEIGHTS_ARCH}) if is_local else self


def _read_recipe_file(name_or_path: str | Path) -> dict[str, Any]:
    path = Path(name_or_path)
    bundled = files("hubel") / "recipes" / f"{path.stem}.toml"
    is_bundled = str(name_or_path) in (path.stem, bundled.name) and bundled.is_file()
    try:
        file = bundled if is_bundled and not path.exists() else path
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read the recipe {name_or_path}: {error}") from error
