"""The extension points. A new modality, task, reader or engine is one module and one line here.

An implementation is imported on first use, so the names are available to `--help` and to recipe
validation without importing NumPy or torch. Order matters: the first modality and the first task
are the defaults, and readers and engines are tried from first to last.
"""

import pkgutil
from collections import UserDict
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hubel.core.dataset import DatasetReader
    from hubel.core.modality import Modality
    from hubel.core.task import Task
    from hubel.inference.engines.base import EngineLoader


class Registry[T](UserDict[str, str]):
    """Maps a name to the import path of a class, written as `module:Class`."""

    def load_class(self, name: str) -> type[T]:
        """Import and return the class registered as `name`, or raise `KeyError`."""
        implementation: type[T] = pkgutil.resolve_name(self[name])
        return implementation

    def load_classes(self) -> Iterator[type[T]]:
        """Import and yield the classes one at a time, in registration order."""
        return map(self.load_class, self)

    def check_name(self, name: str) -> str:
        """Return `name`, or raise `ValueError` with the registered names."""
        if name not in self:
            raise ValueError(f"expected one of {', '.join(self)}, not '{name}'")
        return name


MODALITIES: "Registry[Modality]" = Registry(
    image="hubel.modalities.image:ImageModality",
    video="hubel.modalities.video:VideoModality",
    audio="hubel.modalities.audio:AudioModality",
    text="hubel.modalities.text:TextModality",
)
TASKS: "Registry[Task]" = Registry(
    label="hubel.tasks.classification:ClassificationTask",
    multilabel="hubel.tasks.multilabel:MultilabelTask",
    regression="hubel.tasks.regression:RegressionTask",
    sequence="hubel.tasks.text_recognition:TextRecognitionTask",
    caption="hubel.tasks.captioning:CaptioningTask",
    anomaly="hubel.tasks.anomaly:AnomalyTask",
    unlabelled="hubel.tasks.unlabeled:UnlabeledTask",
)
READERS: "Registry[DatasetReader]" = Registry(
    imagenet="hubel.data.readers.imagenet:ImageNetReader",
    directory="hubel.data.readers.directory:DirectoryReader",
    roboflow="hubel.data.readers.roboflow:RoboflowReader",
    table="hubel.data.readers.table:TableReader",
    zip="hubel.data.readers.zip_archive:ZipReader",
    coco="hubel.data.readers.coco:CocoReader",
    label_studio="hubel.data.readers.label_studio:LabelStudioReader",
    json_records="hubel.data.readers.json_records:JsonRecordsReader",
    cvat="hubel.data.readers.cvat:CvatReader",
    shards="hubel.data.readers.shards:ShardReader",
    npz="hubel.data.readers.npz:NpzReader",
    idx="hubel.data.readers.idx:IdxReader",
    map_style="hubel.data.readers.python_datasets:MapStyleReader",
    data_frame="hubel.data.readers.data_frame:DataFrameReader",
    arrays="hubel.data.readers.arrays:ArrayReader",
)
ENGINES: "Registry[EngineLoader]" = Registry(
    onnx="hubel.inference.engines.loaders:OnnxLoader",
    timm="hubel.inference.engines.loaders:TimmLoader",
    directory="hubel.inference.engines.loaders:DirectoryLoader",
)
