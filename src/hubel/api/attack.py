"""`hubel.attack`."""

from typing import TYPE_CHECKING, Any

from hubel.api.load import resolve_model
from hubel.config.attack import AttackConfig
from hubel.core.capabilities import Capability
from hubel.data.loading import DataSource
from hubel.inference.model import Model
from hubel.utils.paths import PathArgument
from hubel.utils.process import isolate_call

if TYPE_CHECKING:
    from hubel.analysis.robustness.result import RobustnessResult


@isolate_call
def attack(
    model: Model | PathArgument,
    data: DataSource,
    *,
    transfer: Model | PathArgument | None = None,
    **settings: Any,
) -> "RobustnessResult":
    """Measure an image classifier's accuracy on adversarial examples and common corruptions.

    Args:
        model: A model, or anything that `hubel.load` accepts except an `.onnx` file.
        data: Labeled images. Of a dataset with splits, the test or validation split is used.
        transfer: A second model that is scored on the same adversarial examples.
        **settings: Any of the following.

    Keyword Args:
        methods: Any of `fgsm`, `pgd` and `szegedy`. By default, the first two.
        norm: `linf` or `l2`.
        epsilon: The maximum perturbation of pixels in 0..1, such as `"4/255"`.
        steps: The number of PGD steps.
        restarts: The number of random PGD starts.
        target: A class name, or `random`, for a targeted attack.
        count: The number of images to sample from `data`.
        seed: The seed of the sample and of the random starts.
        damage: Whether to measure common corruptions too.
        curves: Whether to measure at other values of `epsilon` too.

    Returns:
        The clean accuracy, and the accuracy under each attack and corruption.

    Raises:
        UsageError: If a setting is invalid, or a model is not a single-label image classifier.
    """
    config = AttackConfig.create(**settings)
    model = resolve_model(model)
    model.card.require_capability(Capability.ATTACK)
    transfer_model = None if transfer is None else resolve_model(transfer)
    if transfer_model:
        transfer_model.card.require_capability(Capability.ATTACK)
    dataset = model.load_labeled_dataset(data)

    from hubel.analysis.robustness.evaluation import attack_model

    return attack_model(model, dataset, config, transfer_model)
