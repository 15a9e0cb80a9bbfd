"""Import this to let `d3rlpy.load_learnable` open the policies that d3rlpy has no class for."""

from cl_orl.algos.d3rlpy_adapter.wrapped import PolicyConfig, WrappedPolicy

__all__ = ["PolicyConfig", "WrappedPolicy"]
