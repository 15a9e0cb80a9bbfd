"""Where a tensor is, and what each thread has selected."""

import threading

import torch

CPU = torch.device("cpu")
GPUS = (torch.device("cuda", 0), torch.device("cuda", 1))


class _Current(threading.local):
    def __init__(self):
        self.gpu = GPUS[0]
        self.streams = {}
        """By GPU. One without an entry is on its default stream."""
        self.graph = None
        """The one that is being captured."""
        self.origin = None
        """The device that the Python call in progress names, or else that call's arguments."""
        self.is_moving = False
        """Whether a copy goes to `origin`, and not to its source's device."""


current = _Current()


def gpu_of(tensor):
    """None for a tensor on the host."""
    with torch._C.DisableTorchFunction():
        if not torch._C._has_storage(tensor):
            return None
        return getattr(tensor.untyped_storage(), "gpu", None)


def gpu_named(device):
    """The GPU that a `device` argument means. `cuda` is the current one. None for the host."""
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type != "cuda":
        return None
    return current.gpu if device.index is None else GPUS[device.index]
