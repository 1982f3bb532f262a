"""Audit class directories with cleanlab and CleanVision, and print the suspect labels as JSON.

It follows cleanlab's tutorial for embeddings, with the features that `hubel audit` uses: the
standardized means of ConvNeXt-T's last two stages at 128 pixels.
"""

import argparse
import json
import sys
from contextlib import redirect_stdout

import numpy as np
import timm
import torch
from cleanlab import Datalab
from cleanvision import Imagelab
from peer_utils import DEFAULT_BACKBONE
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler
from torchvision import datasets, transforms


def extract_features(dataset: datasets.ImageFolder) -> np.ndarray:
    model = timm.create_model(
        DEFAULT_BACKBONE, pretrained=True, features_only=True, out_indices=(2, 3)
    )
    model.eval().to(memory_format=torch.channels_last)
    use_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    batches = []
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=use_bfloat16):
        for images, _ in torch.utils.data.DataLoader(dataset, batch_size=16):
            stage_means = [
                torch.nn.functional.normalize(feature_map.float()).mean((2, 3))
                for feature_map in model(images.to(memory_format=torch.channels_last))
            ]
            batches.append(torch.cat(stage_means, 1))
    return StandardScaler().fit_transform(torch.cat(batches))


def rank_suspects(directory: str) -> list[str]:
    """Return the paths of all images, starting with the most likely label error."""
    steps = [
        transforms.Resize((128, 128), transforms.InterpolationMode.BICUBIC),
        transforms.ToTensor(),
        transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
    dataset = datasets.ImageFolder(directory, transforms.Compose(steps))
    features = extract_features(dataset)
    labels = np.array(dataset.targets)
    classifier = LogisticRegression(C=0.01, max_iter=400)
    probabilities = cross_val_predict(classifier, features, labels, cv=5, method="predict_proba")
    datalab = Datalab({"label": labels}, label_name="label")
    datalab.find_issues(features=features, pred_probs=probabilities)
    Imagelab(directory).find_issues({"exact_duplicates": {}, "near_duplicates": {}})
    paths = [path for path, _ in dataset.samples]
    return [paths[index] for index in datalab.get_issues("label")["label_score"].argsort()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    arguments = parser.parse_args()
    with redirect_stdout(sys.stderr):
        paths = rank_suspects(arguments.dataset)
    print(json.dumps({"suspect_labels": [{"path": path} for path in paths]}))


if __name__ == "__main__":
    main()
