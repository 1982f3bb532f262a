"""Attack a Hubel model with torchattacks' PGD, and print the robust accuracy as JSON.

The images and the step size are those of `hubel attack`. A restart attacks only the images that are
still classified correctly.
"""

import argparse
import json
from fractions import Fraction

import numpy as np
import torch
import torchattacks

import hubel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("dataset")
    parser.add_argument("--epsilon", type=Fraction, required=True)
    for flag in ("--steps", "--restarts", "--count"):
        parser.add_argument(flag, type=int, required=True)
    arguments = parser.parse_args()

    model = hubel.load(arguments.model, precision="float32")
    all_samples = model.load_labeled_dataset(arguments.dataset).samples
    sample_indices = np.random.default_rng(0).permutation(len(all_samples))[: arguments.count]
    samples = [all_samples[index] for index in sample_indices]
    pixels = np.stack([model.card.preprocessing.read_array(sample.source) for sample in samples])
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    labels = [sample.labels for sample in samples]
    targets = torch.from_numpy(model.card.task.encode_targets(labels))

    network = model.network.requires_grad_(False)
    epsilon = float(arguments.epsilon)
    step_size = epsilon * max(2.5 / arguments.steps, 0.1)
    attack = torchattacks.PGD(network, epsilon, step_size, arguments.steps)
    robust_indices = torch.arange(len(targets))
    for _ in range(arguments.restarts):
        if len(robust_indices) == 0:
            break
        batches = []
        for indices in robust_indices.split(2 * model.predictor.batch_size):
            predicted = network(attack(images[indices], targets[indices])).argmax(1)
            batches.append(indices[predicted == targets[indices]])
        robust_indices = torch.cat(batches)
    print(json.dumps({"accuracy": len(robust_indices) / len(targets)}))


if __name__ == "__main__":
    main()
