"""Classify images with a pretrained timm model and a DataLoader, and print a JSON line per image.

It uses the model's own transform, a worker per core, pinned and channels-last memory, and bfloat16
where the hardware has it.
"""

import argparse
import json
import os
from pathlib import Path

import timm
import torch
from peer_utils import has_native_bfloat16, select_device
from timm.data import create_transform, resolve_model_data_config
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

BATCH_SIZE = 128
MAX_WORKER_COUNT = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architecture")
    parser.add_argument("directory", type=Path, help="its subdirectories are searched recursively")
    arguments = parser.parse_args()
    device = select_device()
    model = timm.create_model(arguments.architecture, pretrained=True)
    model.eval().to(device, memory_format=torch.channels_last)
    dataset = ImageFolder(arguments.directory, create_transform(**resolve_model_data_config(model)))
    loader = DataLoader(
        dataset,
        BATCH_SIZE,
        num_workers=min(len(os.sched_getaffinity(0)), MAX_WORKER_COUNT),
        pin_memory=device == "cuda",
        # The default since Python 3.14 is forkserver, which would import PyTorch a second time.
        multiprocessing_context="fork",
    )

    batches = []
    use_bfloat16 = has_native_bfloat16()
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16, enabled=use_bfloat16):
        for images, _ in loader:
            images = images.to(device, non_blocking=True, memory_format=torch.channels_last)
            batches.append(model(images).argmax(1))
    for (path, _), class_index in zip(dataset.samples, torch.cat(batches).tolist(), strict=True):
        print(json.dumps({"path": path, "class_index": class_index}))


if __name__ == "__main__":
    main()
