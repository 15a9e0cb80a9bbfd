"""Hashes by which a policy is recognised: in the cache of scores, and as its file's name."""

import hashlib
from collections.abc import Iterable

import torch
from torch import Tensor

from cl_orl.core.contents import contents
from cl_orl.core.policy import Policy


def tensors_hash(tensors: Iterable[Tensor]) -> str:
    """A hash of these tensors' bytes."""
    digest = hashlib.sha256()
    for tensor in tensors:
        flat = tensor.detach().cpu().contiguous().as_strided([tensor.numel()], [1])
        digest.update(flat.view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def policy_hashes(policies: Iterable[Policy]) -> list[str]:
    """For each policy, a hash of its tensors and plain values. A shared tensor is read once."""
    known: dict[Tensor, str] = {}
    hashes = []
    for policy in policies:
        tensors = policy.tensors()
        known |= {x: tensors_hash([x]) for x in tensors.values() if x not in known}
        described = [(path, known[x], tuple(x.shape)) for path, x in tensors.items()]
        values = [
            (path, x.__name__ if isinstance(x, type) else x)
            for path, x in contents(policy)
            if not isinstance(x, Tensor)
        ]
        hashes.append(hashlib.sha256(ascii([described, values]).encode()).hexdigest()[:16])
    return hashes
