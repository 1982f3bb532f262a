"""Print the training throughput of ResNet-50 on one random batch that is already on the device.

It is an eager PyTorch loop with SGD, channels-last memory, cuDNN's autotuner, and bfloat16 where
the hardware has it.
"""

import argparse
import json
import time

import timm
import torch
from peer_utils import has_native_bfloat16, select_device

WARMUP_STEP_COUNT = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--batch-size", "--image-size", "--class-count", "--step-count"):
        parser.add_argument(flag, type=int, required=True)
    arguments = parser.parse_args()
    device = select_device()
    use_bfloat16 = has_native_bfloat16()
    torch.backends.cudnn.benchmark = True
    model = timm.create_model("resnet50", num_classes=arguments.class_count)
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)
    images = torch.randn(arguments.batch_size, 3, arguments.image_size, arguments.image_size)
    images = images.to(device, memory_format=torch.channels_last)
    targets = torch.randint(arguments.class_count, (arguments.batch_size,), device=device)

    for step_count in (WARMUP_STEP_COUNT, arguments.step_count):
        start_time = time.perf_counter()
        for _ in range(step_count):
            with torch.autocast(device, torch.bfloat16, enabled=use_bfloat16):
                logits = model(images)
                loss = torch.nn.functional.cross_entropy(logits, targets, label_smoothing=0.1)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        if device == "cuda":
            torch.cuda.synchronize()
        seconds = time.perf_counter() - start_time
    print(json.dumps({"images_per_second": arguments.step_count * arguments.batch_size / seconds}))


if __name__ == "__main__":
    main()
