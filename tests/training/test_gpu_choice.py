"""Choosing a GPU, among stand-ins for cards that work and cards that do not."""

import pytest
import torch

from cl_orl import UsageError
from cl_orl.training import devices as placement
from cl_orl.training.devices import choose_device

SECOND = torch.device("cuda:1")


def install_cards(monkeypatch, *works):
    def ones(*size, device):
        if not works[device.index]:
            raise RuntimeError("CUDA error: no kernel image is available\nMore lines.")
        return torch.zeros(*size)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(works))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(works))
    monkeypatch.setattr(torch, "ones", ones)


@pytest.mark.parametrize(
    ("works", "chosen", "notices"),
    [
        ((), "cpu", 0),
        ((True, True), "cuda:0", 0),
        ((False, True), "cuda:1", 1),
        ((False,), "cpu", 1),
    ],
)
def test_auto_takes_the_first_gpu_that_works(monkeypatch, caplog, works, chosen, notices):
    install_cards(monkeypatch, *works)
    assert str(choose_device("auto")) == chosen
    assert caplog.text.count("no kernel image") == notices


def test_a_gpu_that_is_asked_for_and_does_not_work_is_an_error(monkeypatch):
    install_cards(monkeypatch, False, True)
    with pytest.raises(UsageError, match=r"no kernel image.*--device cpu"):
        choose_device("cuda")
    assert choose_device("cuda:1") == SECOND


def test_only_the_gpus_that_work_are_listed(monkeypatch):
    install_cards(monkeypatch, True, False, True)
    assert [device.index for device in placement.usable_gpus()] == [0, 2]
