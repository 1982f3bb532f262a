"""A minimal regression task, to prove that a new task is one module and one registry line.

Unlike `hubel.tasks.regression`, it implements only the abstract methods, and Hubel knows nothing
about it.
"""

from typing import ClassVar

import numpy as np

from hubel.core.task import DecodedOutput, Task


class ToyRegressionTask(Task):
    model_description: ClassVar = "a regression model"
    headline_metrics: ClassVar = {"mae": "mean absolute error"}

    name: str = "toy"

    @classmethod
    def from_samples(cls, samples, recipe, dataset_name):
        return cls()

    @property
    def output_count(self):
        return 1

    def encode_targets(self, labels):
        return np.array(labels, np.float32)

    def decode_target(self, target):
        return [f"{target[0]:.3f}"]

    def create_criterion(self, label_smoothing=0.0):
        from hubel.nn.losses import Criterion

        class SquaredError(Criterion):
            def forward(self, logits, targets):
                return (logits - targets).square().mean(1)

            def activate_logits(self, logits):
                return logits

        return SquaredError()

    def decode_predictions(self, predictions, top_k):
        return [
            DecodedOutput(labels=self.decode_target(row), json_fields={"value": float(row[0])})
            for row in predictions
        ]

    def compute_error(self, predictions, targets):
        return float(np.abs(predictions - targets).mean())

    def compute_metrics(self, predictions, targets):
        return {"count": len(targets), "mae": self.compute_error(predictions, targets)}
