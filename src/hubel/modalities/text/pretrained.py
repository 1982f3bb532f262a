"""The pretrained English token embeddings."""

import json
from collections.abc import Sequence
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from hubel.nn.backbones.weights import download_file

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
LICENSE = "apache-2.0"
EMBEDDING_SIZE = 384
_OFFLINE_REMEDY = "Use --scratch to train without pretrained embeddings."


def load_tokens() -> list[str]:
    """Return the pretrained vocabulary, in the order of its IDs."""
    path = Path(download_file(REPOSITORY, "tokenizer.json", _OFFLINE_REMEDY))
    token_ids = json.loads(path.read_bytes())["model"]["vocab"]
    return sorted(token_ids, key=token_ids.get)


def load_embeddings(tokens: Sequence[str]) -> Tensor:
    """Return a standardized embedding for each of `tokens`. An unknown token gets a random one."""
    path = download_file(REPOSITORY, "model.safetensors", _OFFLINE_REMEDY)
    with safetensors.safe_open(path, "pt") as file:
        table = file.get_tensor("embeddings.word_embeddings.weight")
    table = table - table.mean(0)
    table = table / table.std()
    token_ids = {token: token_id for token_id, token in enumerate(load_tokens())}
    indices = torch.tensor([token_ids.get(token, -1) for token in tokens])
    random_embeddings = torch.randn(len(indices), table.shape[1])
    return torch.where(indices[:, None] < 0, random_embeddings, table[indices])
