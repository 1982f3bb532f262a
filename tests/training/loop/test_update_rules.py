"""The optimizers, schedules and early stopping against independent implementations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg
from torch import nn
from torch.optim import lr_scheduler

import hubel
from hubel.core.modality import get_modality
from hubel.core.plan import PlanRequest
from hubel.runtime.device import DeviceContext
from hubel.training.loop.callbacks import EarlyStopping
from hubel.training.loop.loaders import BatchLoader
from hubel.training.loop.objectives import Objective
from hubel.training.loop.optimizers import Muon, compute_rate_factor
from hubel.training.loop.samplers import BatchSampler
from hubel.training.loop.trainer import RunOptions, Trainer

PLAIN_FIELDS = {
    "schedule": "constant",
    "warm_up": 0,
    "weight_decay": 0,
    "epochs": 1,
    "batch_size": 4,
}


class SigmoidRegression(Objective):
    """The squared error of a two-layer network on four fixed samples."""

    def __init__(self):
        torch.manual_seed(0)
        layers = nn.Sequential(
            nn.Linear(3, 5), nn.Sigmoid(), nn.Linear(5, 2), nn.Sigmoid()
        ).double()
        super().__init__(layers, layers[2])
        self.inputs = torch.randn(4, 3).double()
        self.targets = torch.rand(4, 2).double()

    def forward(self):
        return (self.trainable(self.inputs) - self.targets).square().sum(1).mean() / 2


class EmptyLoader(BatchLoader):
    def read_inputs(self, indices):
        return None

    def create_tensors(self, indices, host_inputs, state):
        return ()


def create_config(**fields):
    recipe = hubel.Recipe.create(arch="mlp", size=8, **PLAIN_FIELDS | fields)
    request = PlanRequest(recipe=recipe, samples=[], is_cpu=True, assumed_sample_count=4)
    return get_modality("image").create_plan(request).trainer


def fit_objective(objective, config, validate=None, callbacks=()):
    trainer = Trainer(
        config, RunOptions(name="test", device=DeviceContext.select("cpu")), callbacks
    )
    loader = EmptyLoader(BatchSampler(np.arange(4), config, seed=0))
    return trainer.fit_model(objective, loader, validate)


def test_sgd_step_follows_the_backpropagation_equations():
    objective = SigmoidRegression()
    initial = [parameter.detach().numpy().copy() for parameter in objective.trainable.parameters()]
    hidden_weight, hidden_bias, output_weight, output_bias = initial
    inputs = objective.inputs.numpy().T
    hidden = 1 / (1 + np.exp(-(hidden_weight @ inputs + hidden_bias[:, None])))
    outputs = 1 / (1 + np.exp(-(output_weight @ hidden + output_bias[:, None])))
    output_error = (outputs - objective.targets.numpy().T) * outputs * (1 - outputs)
    hidden_error = (output_weight.T @ output_error) * hidden * (1 - hidden)
    gradients = [
        hidden_error @ inputs.T / 4,
        hidden_error.mean(1),
        output_error @ hidden.T / 4,
        output_error.mean(1),
    ]
    fit_objective(objective, create_config(optimiser="sgd", learning_rate=3))
    parameters = objective.trainable.parameters()
    for parameter, value, gradient in zip(parameters, initial, gradients, strict=True):
        assert parameter.detach().numpy() == pytest.approx(value - 3 * gradient, abs=1e-12)


@pytest.mark.parametrize(
    ("name", "create_reference"),
    [
        ("sgd", lambda groups: torch.optim.SGD(groups, 0.1, momentum=0.7)),
        ("adamw", lambda groups: torch.optim.AdamW(groups, 0.1, betas=(0.7, 0.999))),
    ],
)
def test_momentum_and_weight_decay_match_pytorch(name, create_reference):
    actual, expected = SigmoidRegression(), SigmoidRegression()
    fields = {"learning_rate": 0.1, "momentum": 0.7, "weight_decay": 0.2, "epochs": 3}
    fit_objective(actual, create_config(optimiser=name, **fields))
    hidden, _, output, _ = expected.trainable
    optimizer = create_reference(
        [
            {"params": [hidden.weight, output.weight], "weight_decay": 0.2},
            {"params": [hidden.bias, output.bias], "weight_decay": 0},
        ]
    )
    for _ in range(3):
        optimizer.zero_grad()
        expected().backward()
        optimizer.step()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())


@given(st.integers(0, 99), st.sampled_from([(4, 20), (20, 4), (6, 2, 3, 3)]))
def test_muon_rotates_a_matrix_against_the_polar_factor_of_its_gradient(seed, shape):
    generator = torch.Generator().manual_seed(seed)
    weight = nn.Parameter(torch.randn(shape, generator=generator))
    weight.grad = torch.randn(shape, generator=generator)
    initial = weight.detach().clone()
    Muon([{"params": [weight], "lr": 0.01}], momentum=0.6).step()
    polar_factor, _ = linalg.polar(weight.grad.flatten(1))
    step = (initial - weight).detach()
    assert np.corrcoef(polar_factor.ravel(), step.ravel())[0, 1] > 0.85
    assert weight.norm().item() == pytest.approx(initial.norm().item())
    assert (step.norm() / initial.norm()).item() == pytest.approx(0.01, rel=0.35)


@pytest.mark.parametrize(
    ("name", "create_reference"),
    [
        ("cosine", lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 20)),
        ("linear", lambda optimizer: lr_scheduler.PolynomialLR(optimizer, 20)),
        ("step", lambda optimizer: lr_scheduler.MultiStepLR(optimizer, [10, 15])),
    ],
)
def test_schedule_matches_pytorch_after_a_linear_warmup(name, create_reference):
    optimizer = torch.optim.SGD([nn.Parameter(torch.zeros(1))], 1)
    scheduler = create_reference(optimizer)
    config = create_config(schedule=name, warm_up=0.2)
    assert compute_rate_factor(0.05, config) == 0.25
    for step in range(20):
        factor = compute_rate_factor(0.2 + 0.8 * step / 20 + 1e-12, config)
        assert factor == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()


def test_early_stopping_waits_for_its_patience_and_restores_the_best_weights():
    objective = SigmoidRegression()
    losses = iter([5, 3, 4, 2, 2.5, 2.1, 0])
    weights_by_epoch = []

    def validate():
        weights_by_epoch.append(objective.trainable[0].weight.clone())
        return {"validation_loss": next(losses)}

    config = create_config(epochs=20, patience=2)
    callback = EarlyStopping("validation_loss", config.early_stopping_patience)
    assert fit_objective(objective, config, validate, [callback]).step == 6
    assert torch.equal(objective.trainable[0].weight, weights_by_epoch[3])
