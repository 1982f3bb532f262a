"""Print the CPU's peak FLOP/s in a wide forward convolution, in bfloat16 where it has that."""

import argparse
import json
import time

import torch

BATCH_SIZE = 64
CHANNEL_COUNT = 256
SIDE = 16


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    inputs = torch.randn(BATCH_SIZE, CHANNEL_COUNT, SIDE, SIDE)
    inputs = inputs.to(dtype, memory_format=torch.channels_last)
    weight = torch.randn(CHANNEL_COUNT, CHANNEL_COUNT, 3, 3)
    weight = weight.to(dtype, memory_format=torch.channels_last)
    durations = []
    for _ in range(30):
        start_time = time.perf_counter()
        torch.nn.functional.conv2d(inputs, weight, padding=1)
        durations.append(time.perf_counter() - start_time)
    flop_count = 2 * BATCH_SIZE * SIDE * SIDE * weight.numel()
    print(json.dumps({"flop_per_second": flop_count / min(durations)}))


if __name__ == "__main__":
    main()
