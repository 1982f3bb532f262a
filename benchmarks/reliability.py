"""Measure a model's calibration, out-of-distribution detection and saliency faithfulness."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import create_parser
from numpy.typing import NDArray

import hubel
from hubel.analysis.saliency import compute_class_evidence, compute_saliency

OCCLUSION_VALUE = 128


def sample_paths(directory: Path, count: int, rng: np.random.Generator) -> list[Path]:
    paths = sorted(directory.rglob("*.*"))
    return [paths[index] for index in rng.permutation(len(paths))[:count]]


def predict_probabilities(model: hubel.Model, images: NDArray[Any]) -> NDArray[Any]:
    return np.array([prediction.probabilities for prediction in model.predict(images)])


def print_ood_rates(
    model: hubel.Model, directories: Sequence[Path], rng: np.random.Generator
) -> None:
    """Print the flagged fraction of each of `directories`, and of uniform noise."""
    inputs: dict[str, Any] = {str(path): sample_paths(path, 150, rng) for path in directories}
    inputs["noise"] = rng.integers(0, 256, (50, 224, 224, 3), np.uint8)
    for name, images in inputs.items():
        ood_rate = np.mean([bool(prediction.unfamiliar) for prediction in model.predict(images)])
        print(f"{name}: {ood_rate:.1%} flagged as out-of-distribution")


def print_cam_correlations(
    model: hubel.Model, images: NDArray[Any], class_indices: Sequence[int]
) -> None:
    """Compare Hubel's map of each backbone stage with those of pytorch-grad-cam."""
    from pytorch_grad_cam import GradCAM, HiResCAM
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

    inputs = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    targets = [ClassifierOutputTarget(index) for index in class_indices]
    stage_evidence = compute_class_evidence(model, images, class_indices)
    for layer, evidence in zip(model.network.head.rms_norms, stage_evidence, strict=True):
        hubel_maps = torch.nn.functional.interpolate(
            evidence.relu()[:, None], images.shape[1:3], mode="bilinear"
        ).numpy()
        for method in (GradCAM, HiResCAM):
            with method(model.network, [layer]) as cam:
                peer_maps = cam(inputs, targets)
            min_correlation = min(
                np.corrcoef(hubel_map.ravel(), peer_map.ravel())[0, 1]
                for hubel_map, peer_map in zip(hubel_maps, peer_maps, strict=True)
            )
            print(f"Lowest correlation with {method.__name__}: {min_correlation:.4f}")


def print_occlusion_effects(
    model: hubel.Model, images: NDArray[Any], probabilities: NDArray[Any], rng: np.random.Generator
) -> None:
    """Occlude the most salient quarter of `images`, and the same mask at a random offset."""
    class_indices = probabilities.argmax(1).tolist()
    saliency = compute_saliency(model, images, class_indices)
    salient_masks = saliency > np.quantile(saliency, 0.75, axis=(1, 2), keepdims=True)
    shifted_masks = np.stack(
        [np.roll(mask, rng.integers(mask.shape), (0, 1)) for mask in salient_masks]
    )
    conditions = {"the most salient quarter": salient_masks, "a shifted mask": shifted_masks}
    for name, masks in conditions.items():
        occluded_images = np.where(masks[..., None], OCCLUSION_VALUE, images)
        differences = probabilities - predict_probabilities(model, occluded_images)
        mean_drop = differences[range(len(images)), class_indices].mean()
        print(f"Occluding {name} lowers the confidence by {100 * mean_drop:.1f} points")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("model", type=Path, help="an image classifier with a pretrained backbone")
    parser.add_argument("test_directory", type=Path, help="its test images in class directories")
    parser.add_argument("ood_directories", type=Path, nargs="*", help="images of other subjects")
    arguments = parser.parse_args()
    model = hubel.load(arguments.model, precision="float32")
    rng = np.random.default_rng(0)

    scores = model.evaluate(arguments.test_directory)
    print(
        f"Test set: expected calibration error {scores['ece']:.3f}, "
        f"{scores['unfamiliar']:.1%} flagged as out-of-distribution"
    )
    print_ood_rates(model, arguments.ood_directories, rng)

    paths = sample_paths(arguments.test_directory, 40, rng)
    images = np.stack([model.card.preprocessing("", path.read_bytes()) for path in paths])
    probabilities = predict_probabilities(model, images)
    print_cam_correlations(model, images[:4], probabilities[:4].argmax(1).tolist())
    print_occlusion_effects(model, images, probabilities, rng)


if __name__ == "__main__":
    main()
