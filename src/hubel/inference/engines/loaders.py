"""The built-in `EngineLoader` classes. Each imports its runtime only when it opens a model."""

from pathlib import Path
from typing import override

from hubel.config.registry import TASKS
from hubel.core.modality import require_spatial
from hubel.core.task import LabelFormat, find_task_name
from hubel.data.discovery import get_default_modality
from hubel.errors import ModelError, UsageError
from hubel.inference.engines.base import EngineLoader, LoadedEngine
from hubel.storage.card import ModelCard
from hubel.storage.directory import read_card, require_model
from hubel.utils.extras import require_extra


class OnnxLoader(EngineLoader):
    """Opens a file that `hubel export` wrote."""

    @override
    def accepts_source(self, source: str) -> bool:
        path = Path(source).expanduser()
        return path.suffix.lower() == ".onnx" and not path.is_dir()

    @override
    def load_engine(self, source: str, device: str | None, precision: str | None) -> LoadedEngine:
        require_extra("onnx", "onnxruntime")

        from hubel.inference.engines.onnx_runtime import open_onnx_file

        if precision not in (None, "float32"):
            raise UsageError(
                f"precision='{precision}' does not apply to an .onnx file, which runs in the "
                "precision that it was exported with. Remove --precision."
            )
        path = Path(source).expanduser()
        engine = open_onnx_file(path, (device or "cpu").lower())
        return LoadedEngine(engine.card, engine, path)


class TimmLoader(EngineLoader):
    """Opens a pretrained ImageNet classifier by its timm name, with the crop of its weights."""

    @override
    def accepts_source(self, source: str) -> bool:
        path = Path(source).expanduser()
        return path.name == source and not path.exists()

    @override
    def load_engine(self, source: str, device: str | None, precision: str | None) -> LoadedEngine:
        from hubel.inference.engines.pytorch import TorchEngine
        from hubel.nn.backbones.timm_cnn import load_timm_classifier
        from hubel.nn.network import TimmClassifier
        from hubel.runtime.device import DeviceContext
        from hubel.runtime.random_state import fork_generators

        device_context = DeviceContext.select(device, precision)
        try:
            with fork_generators():  # Constructors draw initial weights.
                model = load_timm_classifier(source)
        except UsageError as error:
            raise ModelError(str(error)) from error
        config = dict(model.pretrained_cfg)  # type: ignore[arg-type]
        _, height, width = config["input_size"]
        preprocessor = require_spatial(get_default_modality(), source).create_preprocessor(
            height,
            width,
            interpolation=config["interpolation"],
            crop_fraction=None if config.get("crop_mode") == "squash" else config["crop_pct"],
        )
        task_type = TASKS.load_class(find_task_name(LabelFormat.CLASS))
        task = task_type.model_validate({"class_names": _get_imagenet_class_names(model, source)})
        card = ModelCard(task=task, preprocessing=preprocessor)
        network = TimmClassifier(model, config["mean"], config["std"])
        return LoadedEngine(card, TorchEngine(network, device_context), None)


class DirectoryLoader(EngineLoader):
    """Opens a model directory. It accepts any source, so it must be registered last."""

    @override
    def accepts_source(self, source: str) -> bool:
        return True

    @override
    def load_engine(self, source: str, device: str | None, precision: str | None) -> LoadedEngine:
        directory = Path(source).expanduser()
        require_model(directory)  # A mistyped path is reported before the slow import of torch.

        from hubel.inference.engines.pytorch import TorchEngine
        from hubel.nn.factory import load_network
        from hubel.runtime.device import DeviceContext

        precision = precision or read_card(directory).task.default_precision
        device_context = DeviceContext.select(device, precision)
        card, network = load_network(directory)
        return LoadedEngine(card, TorchEngine(network, device_context), directory)


def _get_imagenet_class_names(model: object, model_name: str) -> list[str]:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    subset = infer_imagenet_subset(model)
    if subset is None:
        raise ModelError(
            f"{model_name} has no ImageNet classifier. Pass it as --arch to train on your classes."
        )
    info = ImageNetInfo(subset)
    class_names: dict[str, None] = {}
    for synset in info.label_names():
        name = info.label_name_to_description(synset)
        class_names[f"{name} ({synset})" if name in class_names else name] = None
    return list(class_names)
