"""What a checkpoint says of the code that wrote it."""

import json
import re
from collections import Counter
from importlib import import_module
from pkgutil import walk_packages

import pytest

from cl_orl.testing.checks import settings_for
from cl_orl.testing.miniature import learn
from cl_orl.training.checkpoint.tensor_files import read_tensors
from tests.helpers import ROOT

PAIRS = [
    *(("td3_plus_bc", x) for x in ("orl", "distill", "gem", "ewc", "si", "packnet", "oer")),
    ("td3_plus_bc", "independent"),
    ("td3_plus_bc", f"{ROOT}/examples/lora.py:LoRA"),
    ("bc", "generative"),
    ("mopo", "distill"),
    ("diffusion_ql", "distill"),
    ("d3rlpy:TD3PlusBC", "distill"),
]


@pytest.mark.parametrize(("algo", "replay"), PAIRS, ids=lambda x: x[-16:])
def test_a_checkpoint_names_no_module_and_no_private_attribute_of_ours(algo, replay, tmp_path):
    learn(settings_for(algo, replay, None, {}), checkpoint=tmp_path / "checkpoint")
    text = json.dumps(read_tensors(tmp_path / "checkpoint")[1])
    assert '"kind": "tensor"' in text
    names = set(re.findall(r'(?:cl_orl|d3rlpy|torch)\.\w+\.\w+|"_\w+":', text))
    assert names <= {'"_layers":', '"_size":'}  # Parts of d3rlpy's and PyTorch's own modules.


def test_no_two_of_our_classes_that_can_be_stored_have_one_name():
    """A namesake's stored name would depend on which modules happen to be loaded."""
    packages = [f"cl_orl.{name}" for name in ("algos", "core", "nets", "strategies")]
    found = (walk_packages(import_module(x).__path__, f"{x}.") for x in packages)
    modules = [import_module(module.name) for each in found for module in each]
    classes = {x for module in modules for x in vars(module).values() if isinstance(x, type)}
    names = Counter(x.__name__ for x in classes if x.__module__.startswith(tuple(packages)))
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []
