"""Fine-tune with timm on DATASET/train, and print the scores on DATASET/test as JSON.

timm has no fine-tuning defaults, so this is the usual loop over its parts: ResNet-18, timm's
augmentation, AdamW and a cosine schedule. --tuned uses Hubel's backbone, channels-last memory,
layer-wise learning rate decay, milder crops, and bfloat16 where the hardware has it.
"""

import json
from pathlib import Path

import timm
import torch
from peer_utils import (
    DEFAULT_BACKBONE,
    compute_scores,
    create_training_parser,
    has_native_bfloat16,
    select_device,
)
from timm.data import create_transform, resolve_model_data_config
from timm.optim import create_optimizer_v2
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

EPOCH_COUNT = 3


def train_and_evaluate(dataset: Path, is_tuned: bool) -> dict[str, float]:
    device = select_device()
    train_set = ImageFolder(dataset / "train")
    test_set = ImageFolder(dataset / "test")
    architecture = DEFAULT_BACKBONE if is_tuned else "resnet18.a1_in1k"
    model = timm.create_model(architecture, pretrained=True, num_classes=len(train_set.classes))
    model.to(device, memory_format=torch.channels_last if is_tuned else torch.contiguous_format)
    data_config = resolve_model_data_config(model)
    crop_scale = (0.5 if is_tuned else 0.08, 1)
    train_set.transform = create_transform(**data_config, is_training=True, scale=crop_scale)
    test_set.transform = create_transform(**data_config)
    train_loader = DataLoader(train_set, batch_size=32, shuffle=True, drop_last=True)

    learning_rate = 4e-4 if is_tuned else 1e-3
    optimizer = create_optimizer_v2(
        model, "adamw", learning_rate, weight_decay=0.05, layer_decay=0.8 if is_tuned else None
    )
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer,
        max_lr=[learning_rate * group.get("lr_scale", 1) for group in optimizer.param_groups],
        total_steps=EPOCH_COUNT * len(train_loader),
        pct_start=0.15,
        cycle_momentum=False,
    )
    use_bfloat16 = is_tuned and has_native_bfloat16()

    def compute_logits(images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=use_bfloat16):
            return model(images.to(device)).float()

    for _ in range(EPOCH_COUNT):
        for images, targets in train_loader:
            loss = torch.nn.functional.cross_entropy(
                compute_logits(images), targets.to(device), label_smoothing=0.1
            )
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()

    model.eval()
    predicted = []
    with torch.inference_mode():
        for images, _ in DataLoader(test_set, batch_size=16):
            predicted += compute_logits(images).argmax(1).tolist()
    return compute_scores(test_set.targets, predicted)


def main() -> None:
    parser = create_training_parser(__doc__)
    parser.add_argument("--tuned", action="store_true")
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    print(json.dumps(train_and_evaluate(arguments.dataset, arguments.tuned)))


if __name__ == "__main__":
    main()
