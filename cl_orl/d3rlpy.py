"""Import this to let `d3rlpy.load_learnable` open the policies that d3rlpy has no class for."""

from cl_orl.algos.as_d3rlpy import Policy, PolicyConfig

__all__ = ["Policy", "PolicyConfig"]
