"""Fit a linear probe on DATASET/train, and print its scores on DATASET/test as JSON.

This is the script that a practitioner writes instead of fine-tuning: a frozen DINOv2-S at 224
pixels, standardized features and scikit-learn's logistic regression. It uses channels-last memory,
and bfloat16 where the hardware has it. Nothing in it is random, so --seed has no effect.
"""

import json
from pathlib import Path

import timm
import torch
from peer_utils import compute_scores, create_training_parser, has_native_bfloat16, select_device
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

BACKBONE = "vit_small_patch14_dinov2.lvd142m"
IMAGE_SIZE = 224
LOADER_OPTIONS = {
    "cpu": {"batch_size": 8, "num_workers": 0},
    "cuda": {"batch_size": 128, "num_workers": 8},
}


def extract_features(backbone, directory: Path, device: str, use_bfloat16: bool):
    """Return the features and the class names of the images in `directory`."""
    config = backbone.pretrained_cfg
    steps = [
        transforms.Resize((IMAGE_SIZE, IMAGE_SIZE), transforms.InterpolationMode.BICUBIC),
        transforms.ToTensor(),
        transforms.Normalize(config["mean"], config["std"]),
    ]
    dataset = datasets.ImageFolder(directory, transforms.Compose(steps))
    batches = []
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16, enabled=use_bfloat16):
        for images, _ in DataLoader(dataset, **LOADER_OPTIONS[device]):
            features = backbone(images.to(device, memory_format=torch.channels_last))
            batches.append(features.float().cpu())
    return torch.cat(batches), [dataset.classes[target] for target in dataset.targets]


def main() -> None:
    parser = create_training_parser(__doc__)
    parser.add_argument("--float32", action="store_true", help="never use bfloat16")
    arguments = parser.parse_args()
    device = select_device()
    use_bfloat16 = not arguments.float32 and has_native_bfloat16()
    backbone = timm.create_model(BACKBONE, pretrained=True, num_classes=0, img_size=IMAGE_SIZE)
    backbone.eval().to(device, memory_format=torch.channels_last)

    dataset = arguments.dataset
    classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    classifier.fit(*extract_features(backbone, dataset / "train", device, use_bfloat16))
    features, labels = extract_features(backbone, dataset / "test", device, use_bfloat16)
    print(json.dumps(compute_scores(labels, classifier.predict(features).tolist())))


if __name__ == "__main__":
    main()
