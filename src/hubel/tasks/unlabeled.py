"""Self-supervised learning, without labels."""

from collections.abc import Sequence
from typing import ClassVar, override

from hubel.core.capabilities import Capability
from hubel.core.dataset import Sample
from hubel.tasks.classification import ClassificationTask

# The task's name is also the name of its only class.
_NAME = "unlabelled"


class UnlabeledTask(ClassificationTask):
    """Assigns all samples to one class.

    The model computes embeddings, detects out-of-distribution inputs, and initializes other models.
    """

    capabilities: ClassVar = frozenset({Capability.INSPECTION})
    model_description: ClassVar = "a model that was trained without labels"
    has_labels: ClassVar = False
    min_class_count: ClassVar = 1

    name: str = _NAME

    @classmethod
    @override
    def find_classes(cls, samples: Sequence[Sample]) -> list[str]:
        return [_NAME] if samples else []
