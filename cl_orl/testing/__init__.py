"""For the tests of those who write strategies and selectors."""

from cl_orl.testing.checks import check_strategy

__all__ = ["check_strategy"]
