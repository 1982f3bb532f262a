"""One optimizer step, with the gradients averaged over the ranks."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from torch import Tensor, distributed, nn

from hubel import ranks
from hubel.config.trainer import TrainerConfig
from hubel.runtime.sync_batchnorm import SyncBatchNormMode
from hubel.training.loop.objectives import Objective
from hubel.training.loop.optimizers import create_optimizers

if TYPE_CHECKING:
    from hubel.training.loop.loaders import Batch


class TrainingStep:
    """Owns the optimizers of `objective`. With several ranks, creating it is a collective."""

    def __init__(self, objective: Objective, config: TrainerConfig) -> None:
        self.config = config
        self.optimizers = create_optimizers(objective.trainable, objective.output_layer, config)
        self.objective: nn.Module = objective
        if ranks.get_world_size() > 1:
            # `static_graph` permits parameters that receive no gradient.
            self.objective = nn.parallel.DistributedDataParallel(objective, static_graph=True)

    def run_step(self, batch: "Batch", rate_factor: float) -> Tensor:
        """Update the weights at `rate_factor` times the peak learning rate, and return the loss."""
        with synchronize_batchnorm(self.config):
            loss: Tensor = self.objective(*batch.tensors)
        if batch.loss_scale != 1:
            loss = loss * batch.loss_scale
        loss.backward()
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["initial_lr"] * rate_factor
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()


def synchronize_batchnorm(config: TrainerConfig) -> AbstractContextManager[object]:
    """Return a context in which batch norm uses the statistics of all ranks, if configured."""
    is_enabled = config.sync_batchnorm and ranks.get_world_size() > 1
    return SyncBatchNormMode() if is_enabled else nullcontext()


def broadcast_buffers(module: nn.Module) -> None:
    """Copy rank 0's buffers to all ranks, whose unsynchronized batch norm statistics differ."""
    if ranks.get_world_size() == 1:
        return
    for buffer in module.buffers():
        contiguous = buffer.contiguous()
        distributed.broadcast(contiguous, 0)
        buffer.copy_(contiguous)
