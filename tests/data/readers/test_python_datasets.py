from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from support.readers import load, load_labels, write_images
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder

from hubel.errors import DataError

CLASS_LABEL = SimpleNamespace(names=["tench, Tinca tinca", "dog"])


@dataclass
class RecordDataset:
    """The part of a Hugging Face `Dataset` that Hubel uses."""

    records: list
    features: dict

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        return self.records[index]


def create_record_dataset(labels, feature=CLASS_LABEL):
    records = [{"image": Image.new("RGB", (4, 4)), "kind": label, "year": 1} for label in labels]
    return RecordDataset(records, {"image": None, "kind": feature, "year": None})


def test_tensors_become_channels_last_with_the_names_in_classes():
    source = TensorDataset(torch.rand(2, 3, 5, 6), torch.tensor([1, 0]))
    source.classes = ["cat", "dog"]
    samples = load(source).samples
    assert [sample.labels for sample in samples] == [("dog",), ("cat",)]
    np.testing.assert_array_equal(samples[0].source.origin, source[0][0].permute(1, 2, 0))


def test_normalized_tensors_are_rejected():
    with pytest.raises(DataError, match="Normalize"):
        load(TensorDataset(-torch.ones(2, 3, 5, 5), torch.tensor([1, 0])))


def test_items_must_have_a_label():
    with pytest.raises(DataError, match=r"Expected a pair \(input, label\)"):
        load(TensorDataset(torch.rand(2, 3, 5, 5)))


def test_subset_of_an_image_folder_is_read_from_its_files():
    write_images("d/cat/1.png", "d/dog/2.png", "d/dog/3.png")
    samples = load(Subset(ImageFolder("d"), [2, 0])).samples
    assert [(sample.source.name, *sample.labels) for sample in samples] == [
        ("d/dog/3.png", "dog"),
        ("d/cat/1.png", "cat"),
    ]


def test_class_names_come_from_features_and_minus_one_is_missing():
    dataset = load(create_record_dataset([0, 1, -1]))
    assert [sample.labels for sample in dataset.samples] == [("tench, Tinca tinca",), ("dog",)]
    assert len(dataset.skipped) == 1


def test_sequence_of_class_labels_is_multilabel():
    source = create_record_dataset([[0, 1], [1]], SimpleNamespace(feature=CLASS_LABEL))
    assert load_labels(source) == [tuple(CLASS_LABEL.names), ("dog",)]


def test_mapping_of_datasets_gives_the_splits():
    source = {"train": create_record_dataset([0, 1]), "test": create_record_dataset([1])}
    assert [sample.split for sample in load(source).samples] == ["train", "train", "test"]
