"""Fine-tune with fastai on DATASET/train, and print the scores on DATASET/test as JSON.

The default is the recipe of fastai's vision tutorial. --expert is what an experienced user makes of
it: Hubel's own backbone, channels-last memory, each file decoded once, and bfloat16 where the
hardware has it. Neither spends time on validation between epochs.
"""

import json
import warnings
from functools import cache
from pathlib import Path

import torch
from fastai.vision import all as fastai
from peer_utils import DEFAULT_BACKBONE, compute_scores, create_training_parser, has_native_bfloat16

TUTORIAL_BACKBONE = "resnet18.a1_in1k"
EPOCH_COUNT = 3


class SkipValidation(fastai.Callback):
    def before_validate(self):
        raise fastai.CancelValidException


class ChannelsLastBackbone(torch.nn.Module):
    """Runs `backbone` on channels-last tensors, without the overhead of fastai's subclasses."""

    def __init__(self, backbone: torch.nn.Module, use_bfloat16: bool) -> None:
        super().__init__()
        self.model = backbone.to(memory_format=torch.channels_last)
        self.use_bfloat16 = use_bfloat16

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.as_subclass(torch.Tensor).to(memory_format=torch.channels_last)
        with torch.autocast(x.device.type, dtype=torch.bfloat16, enabled=self.use_bfloat16):
            features = self.model(x)
        return features.float()


def create_learner(dataset: Path, is_expert: bool, use_float32: bool):
    decode_image = cache(fastai.PILImage.create) if is_expert else fastai.PILImage.create
    block = fastai.DataBlock(
        (fastai.ImageBlock, fastai.CategoryBlock),
        get_items=fastai.get_image_files,
        splitter=fastai.GrandparentSplitter(train_name="train", valid_name="test"),
        get_x=lambda path: decode_image(path),
        get_y=fastai.parent_label,
        item_tfms=fastai.Resize(224),
        batch_tfms=fastai.aug_transforms(),
    )
    if not is_expert:
        return fastai.vision_learner(block.dataloaders(dataset), TUTORIAL_BACKBONE)
    # Worker processes would lose the cache, and decode every file again in every epoch.
    learner = fastai.vision_learner(block.dataloaders(dataset, num_workers=0), DEFAULT_BACKBONE)
    use_bfloat16 = not use_float32 and has_native_bfloat16()
    learner.model[0] = ChannelsLastBackbone(learner.model[0], use_bfloat16)
    return learner


def main() -> None:
    parser = create_training_parser(__doc__)
    parser.add_argument("--expert", action="store_true")
    parser.add_argument("--float32", action="store_true", help="never use bfloat16")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    fastai.set_seed(arguments.seed)
    learner = create_learner(arguments.dataset, arguments.expert, arguments.float32)
    with learner.no_logging(), learner.no_bar():
        learner.fine_tune(EPOCH_COUNT, cbs=SkipValidation())
        probabilities, targets = learner.get_preds()
    print(json.dumps(compute_scores(targets.tolist(), probabilities.argmax(1).tolist())))


if __name__ == "__main__":
    main()
