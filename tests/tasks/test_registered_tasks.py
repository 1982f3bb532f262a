"""Properties of every task in the registry."""

import subprocess
import sys

import pytest

from hubel.config.registry import TASKS
from hubel.core.capabilities import Capability, has_capability


@pytest.mark.parametrize("name", TASKS)
def test_task_name_is_its_registry_key(name):
    assert TASKS.load_class(name).model_fields["name"].default == name


def test_loading_the_tasks_does_not_import_torch():
    script = (
        "import sys; from hubel.config.registry import TASKS; "
        "list(TASKS.load_classes()); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("capability", "expected_tasks"),
    [
        (Capability.EVALUATION, "label multilabel regression sequence caption anomaly"),
        (Capability.EXPLANATION, "label multilabel regression sequence caption anomaly"),
        (Capability.INSPECTION, "label multilabel regression sequence unlabelled"),
        (Capability.EXPORT, "label multilabel regression sequence anomaly"),
        (Capability.MISTAKE_EXPORT, "label multilabel sequence"),
        (Capability.SORTING, "label multilabel sequence anomaly"),
        (Capability.QUANTIZATION, "label multilabel"),
        (Capability.DISTILLATION, "label multilabel"),
        (Capability.CLASS_EXPLANATION, "label multilabel"),
        (Capability.RECALL_THRESHOLD, "label multilabel"),
        (Capability.CUSTOM_NETWORK, "label multilabel"),
        (Capability.LINEAR_PROBE, "label multilabel regression"),
        (Capability.COMPARISON, "label"),
        (Capability.ATTACK, "label"),
        (Capability.FOOLING, "label"),
        (Capability.ADVERSARIAL_TRAINING, "label"),
    ],
)
def test_capability_is_limited_to_the_tasks_that_support_it(capability, expected_tasks):
    names = [name for name in TASKS if has_capability(capability, TASKS.load_class(name))]
    assert names == expected_tasks.split()
