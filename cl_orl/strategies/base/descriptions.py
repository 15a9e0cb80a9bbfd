"""Embedding the words that describe a task, with the optional package sentence-transformers."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from cl_orl.errors import UsageError
from cl_orl.randomness import seeded


def check_text_model(name: str) -> None:
    """Refuse a model that cannot be loaded. An empty name asks for none."""
    if name:
        _model(name)


def embedded(text: str, model: str) -> Tensor:
    """A unit vector for this text, on the CPU."""
    return torch.tensor(_model(model).encode(text, normalize_embeddings=True))


@cache
def _model(name: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise UsageError("replay.text_model needs: pip install sentence-transformers") from None
    try:
        with seeded(torch.device("cpu"), "discarded"):  # Loading happens once in a process.
            return SentenceTransformer(name, device="cpu")
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"The text model {name} cannot be loaded: {reason} Give a folder, or a name such as "
            "sentence-transformers/all-MiniLM-L12-v2."
        ) from error
