"""Train the tutorials' CNN on the Fashion-MNIST IDX files in DATASET, and print its accuracy.

The network is Hubel's `convnet`, in a plain PyTorch loop with a cosine schedule. Training stops as
soon as the test accuracy reaches 91.6%.
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

import torch
from peer_utils import create_training_parser
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

TARGET_ACCURACY = 0.916
MAX_EPOCH_COUNT = 10
BATCH_SIZE = 100


def create_loaders(dataset: Path) -> tuple[DataLoader, DataLoader]:
    """Return the training and test loaders."""
    with tempfile.TemporaryDirectory() as root:
        raw_directory = Path(root, "FashionMNIST", "raw")
        raw_directory.mkdir(parents=True)
        for path in dataset.glob("*.gz"):
            (raw_directory / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
        train_set = datasets.FashionMNIST(root, train=True, transform=transforms.ToTensor())
        test_set = datasets.FashionMNIST(root, train=False, transform=transforms.ToTensor())
    return DataLoader(train_set, BATCH_SIZE, shuffle=True), DataLoader(test_set, BATCH_SIZE)


def create_network() -> nn.Sequential:
    network = nn.Sequential()
    for in_channels, out_channels in [(1, 16), (16, 32)]:
        convolution = nn.Conv2d(in_channels, out_channels, 5, padding=2)
        network.extend([convolution, nn.BatchNorm2d(out_channels), nn.ReLU(), nn.MaxPool2d(2)])
    return network.extend([nn.Flatten(), nn.Linear(32 * 7 * 7, 10)])


def main() -> None:
    arguments = create_training_parser(__doc__).parse_args()
    torch.manual_seed(arguments.seed)
    train_loader, test_loader = create_loaders(arguments.dataset)
    test_count = len(test_loader.dataset)
    network = create_network()
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, MAX_EPOCH_COUNT)
    for epoch in range(MAX_EPOCH_COUNT):
        network.train()
        for images, targets in train_loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images), targets).backward()
            optimizer.step()
        scheduler.step()
        network.eval()
        with torch.no_grad():
            correct_count = sum(
                (network(images).argmax(1) == targets).sum().item()
                for images, targets in test_loader
            )
        print(f"Epoch {epoch + 1}: {correct_count / test_count:.2%}", file=sys.stderr)
        if correct_count >= TARGET_ACCURACY * test_count:
            break
    print(json.dumps({"accuracy": correct_count / test_count}))


if __name__ == "__main__":
    main()
