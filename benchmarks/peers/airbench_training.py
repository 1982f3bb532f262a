"""Run `airbench.train94` on DATASET/train.npz, and print its accuracy on DATASET/test.npz."""

import json
import sys
import tempfile
import time
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np
import torch
from peer_utils import create_training_parser

# airbench downloads CIFAR-10 unless it finds its tensors at this relative path.
DATA_DIRECTORY = "cifar10"


def write_tensors(dataset: Path) -> None:
    Path(DATA_DIRECTORY).mkdir()
    for split in ("train", "test"):
        with np.load(dataset / f"{split}.npz") as arrays:
            data = {
                "images": torch.from_numpy(arrays["images"]),
                "labels": torch.from_numpy(arrays["labels"]),
                "classes": arrays["classes"].tolist(),
            }
        torch.save(data, f"{DATA_DIRECTORY}/{split}.pt")


def main() -> None:
    arguments = create_training_parser(__doc__).parse_args()
    import airbench

    torch.manual_seed(arguments.seed)
    dataset = arguments.dataset.resolve()
    with tempfile.TemporaryDirectory() as root, chdir(root), redirect_stdout(sys.stderr):
        write_tensors(dataset)
        start_time = time.perf_counter()
        network = airbench.train94(verbose=False)
        torch.cuda.synchronize()
        train_seconds = time.perf_counter() - start_time
        test_loader = airbench.CifarLoader(DATA_DIRECTORY, train=False, batch_size=2000)
        accuracy = airbench.evaluate(network, test_loader, tta_level=2)
    print(json.dumps({"accuracy": accuracy, "train_seconds": train_seconds}))


if __name__ == "__main__":
    main()
