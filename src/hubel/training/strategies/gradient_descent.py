"""What the strategies that run gradient descent share: the time budget and the float32 retry."""

import copy
import math
import time
from abc import abstractmethod
from functools import partial
from typing import NamedTuple

import numpy as np

from hubel import ranks
from hubel.data.splitting import Fold
from hubel.errors import DivergenceError
from hubel.inference.features import measure_seconds_per_input
from hubel.nn.network import Network
from hubel.training.loop.state import TrainerState
from hubel.training.loop.supervised import SupervisedData, train_network
from hubel.training.loop.trainer import RunOptions
from hubel.training.strategies.base import Strategy
from hubel.utils.logging import logger

# The fraction of the remaining time that is divided among the remaining runs.
TRAINING_TIME_FRACTION = 0.95
# Half an epoch, the shortest useful run, costs about this many forward passes.
MIN_FORWARD_PASSES = 1.5


class Run(NamedTuple):
    """One run of gradient descent, on a fold or on all samples.

    Attributes:
        name: The name of its checkpoint and its TensorBoard log.
        message_suffix: Identifies the fold in messages.
        fold: The samples to train on, and those to score after each epoch.
        time_limit_seconds: Its part of the remaining time, which is equal on all ranks.
    """

    name: str
    message_suffix: str
    fold: Fold
    time_limit_seconds: float

    def deduct_time_since(self, start_time: float) -> "Run":
        """Return a copy without the time that has passed on rank 0. This is a collective."""
        elapsed_seconds = ranks.broadcast_value(time.monotonic() - start_time)
        return self._replace(time_limit_seconds=self.time_limit_seconds - elapsed_seconds)


class GradientDescentStrategy(Strategy):
    """A strategy that trains a copy of the initial network with `Trainer`."""

    @property
    @abstractmethod
    def progress_message(self) -> str:
        """Says what a run trains."""

    @property
    @abstractmethod
    def extracted_sample_count(self) -> int:
        """The number of samples whose features are extracted after each run."""

    @property
    def run_count(self) -> int:
        """One run per fold, plus one if the network is trained again on all samples."""
        fold_count = len(self.folds)
        refits_head = (
            self.prepared.model.plan.mode.trains_head and self.prepared.refits_on_validation
        )
        return fold_count + 1 if fold_count > 1 or refits_head else fold_count

    @abstractmethod
    def find_first_trainable_stage(self, network: Network) -> int | None:
        """Return the index of the first backbone stage to train, or None to freeze nothing."""

    def check_time_budget(self) -> bool:
        """Return whether half an epoch per run fits before the deadline. This is a collective."""
        if self.context.deadline.is_unlimited:
            return True
        has_checkpoint = partial(self.context.directory.has_files, f"{self.name} 0.*pt")
        if ranks.run_on_rank_zero(has_checkpoint):
            return True
        run_seconds, pass_seconds = self._divide_remaining_time(self.run_count)
        if ranks.broadcast_value(run_seconds > MIN_FORWARD_PASSES * pass_seconds):
            return True
        logger.info(f"Skipping {self.description}, which needs a longer --time.")
        return False

    def schedule_fold_run(self, fold_index: int) -> Run:
        """Return the run for `folds[fold_index]`. This is a collective."""
        fold_count = len(self.folds)
        return Run(
            name=f"{self.name} {fold_index}",
            message_suffix=f" (fold {fold_index + 1} of {fold_count})" if fold_count > 1 else "",
            fold=self.folds[fold_index],
            time_limit_seconds=self._allocate_seconds(self.run_count - fold_index),
        )

    def schedule_refit_run(self) -> Run:
        """Return the final run on all samples. This is a collective."""
        return Run(
            name=f"{self.name} all",
            message_suffix=" (refit on all samples)",
            fold=Fold(np.arange(self.prepared.data.sample_count), np.arange(0)),
            time_limit_seconds=self._allocate_seconds(1),
        )

    def run_trainer(self, network: Network, run: Run) -> tuple[Network, TrainerState]:
        """Train `network` or a copy of it, and switch to float32 if bfloat16 overflows.

        Returns:
            The trained network, and the trainer's final state.

        Raises:
            DivergenceError: If the loss is not finite in float32.
        """
        logger.info(f"{self.progress_message}{run.message_suffix}.")
        if not self.prepared.model.device_context.uses_bfloat16:
            return network, self._train_network(network, run, f"{run.name}.pt")
        start_time = time.monotonic()
        retry_file = f"{run.name}.float32.pt"
        # A resumed run does not repeat a bfloat16 attempt that has already overflowed.
        if not ranks.run_on_rank_zero(partial(self.context.directory.has_files, retry_file)):
            # The retry needs the initial weights.
            network_copy = copy.deepcopy(network)
            try:
                return network_copy, self._train_network(network_copy, run, f"{run.name}.pt")
            except DivergenceError:
                logger.warning("The loss overflowed in bfloat16. Training again in float32.")
            del network_copy
        self.prepared = self.prepared.convert_to_float32()
        return network, self._train_network(network, run.deduct_time_since(start_time), retry_file)

    def create_run_options(self, run: Run, checkpoint_file: str) -> RunOptions:
        """Return the trainer's options for `run`."""
        return RunOptions(
            name=run.name,
            device=self.prepared.model.device_context,
            seed=self.prepared.recipe.seed,
            checkpoint_path=self.context.directory.get_file_path(checkpoint_file),
            time_limit_seconds=run.time_limit_seconds,
            callbacks=self.context.callbacks,
        )

    def _train_network(self, network: Network, run: Run, checkpoint_file: str) -> TrainerState:
        data, plan = self.prepared.data, self.prepared.model.plan
        config = plan.get_trainer_config()
        supervised_data = SupervisedData(
            inputs=self.prepared.model.inputs,
            task=data.task,
            targets=data.targets,
            group_ids=data.groups.similar_ids,
            digests=data.decoded.digests,
            sources=[sample.source for sample in data.decoded.samples],
            teacher_probabilities=data.teacher_probabilities,
        )
        return train_network(
            network,
            supervised_data,
            run.fold,
            config,
            self.create_run_options(run, checkpoint_file),
            augmentation=data.task.create_augmentation(
                plan.preprocessor.modality, config.augmentation
            ),
            first_trainable_stage=self.find_first_trainable_stage(network),
            is_fine_tuning=not plan.mode.trains_head,
        )

    def _allocate_seconds(self, remaining_run_count: int) -> float:
        if self.context.deadline.is_unlimited:
            return math.inf
        run_seconds, _ = self._divide_remaining_time(remaining_run_count)
        return ranks.broadcast_value(run_seconds)

    def _divide_remaining_time(self, run_count: int) -> tuple[float, float]:
        """Return the seconds for one run, and for the feature extraction that follows it."""
        model = self.prepared.model
        seconds = TRAINING_TIME_FRACTION * self.context.deadline.get_remaining_seconds() / run_count
        seconds_per_input = measure_seconds_per_input(
            model.network, model.plan.preprocessor, model.device_context
        )
        if model.inputs.start_stage:  # The frozen stages are not computed again.
            seconds_per_input *= model.plan.get_trainer_config().trainable_fraction
        pass_seconds = seconds_per_input * self.extracted_sample_count / ranks.get_world_size()
        return seconds - pass_seconds, pass_seconds
