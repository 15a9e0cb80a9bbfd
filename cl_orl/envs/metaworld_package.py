"""Importing Farama's `metaworld`, which pip cannot resolve beside d3rlpy."""

import warnings
from functools import cache
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import gymnasium

from cl_orl.errors import UsageError

INSTALL = "pip install --no-deps metaworld==3.0.0"


def is_installed() -> bool:
    return find_spec("metaworld") is not None and version("metaworld").startswith("3.")


@cache
def metaworld() -> Any:
    """The package, with its scripted `policies`."""
    if not is_installed():
        raise UsageError(f"Meta-World's tasks need its package. Install it with: {INSTALL}")
    # It names this in the defaults of its vector environments, which cl-orl never makes. d3rlpy
    # holds Gymnasium at a release that lacks it.
    modes = SimpleNamespace(SAME_STEP="SameStep")
    with patch.object(gymnasium.vector, "AutoresetMode", modes, create=True):
        import_module("metaworld.policies")
    warnings.filterwarnings("ignore", "Constant.s. may be too high", module="metaworld")
    return import_module("metaworld")
