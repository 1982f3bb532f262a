"""Decode each image once, and run the backbone of `--effort fast` on it in float32."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

BACKBONE = "mobilenetv3_large_100.ra_in1k"
IMAGE_SIZE = (160, 160)


def read_image(path: Path) -> torch.Tensor:
    image = Image.open(path)
    image.draft(None, IMAGE_SIZE)
    return torch.from_numpy(np.array(image.resize(IMAGE_SIZE)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="has class directories")
    arguments = parser.parse_args()
    model = timm.create_model(BACKBONE, pretrained=True)
    model.eval().to(memory_format=torch.channels_last)
    with ThreadPoolExecutor() as pool, torch.inference_mode():
        images = torch.stack(list(pool.map(read_image, arguments.dataset.glob("*/*"))))
        for batch in images.split(16):
            model(batch.permute(0, 3, 1, 2) / 255)


if __name__ == "__main__":
    main()
