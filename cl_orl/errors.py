"""The errors that cl-orl explains to its user in one message."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """A mistake in the options, a file or a plug-in. Its message names the cause and the fix."""


class UnsupportedError(UsageError):
    """A strategy or a selector needs something that this learner does not have."""


class FolderBusyError(UsageError):
    """Another process holds the lock of a run's folder."""


class DamagedFileError(UsageError):
    """A checkpoint or a policy file does not hold what was written to it."""


class DivergedError(ArithmeticError):
    """Training produced a number that is not finite."""


class SimulatorError(RuntimeError):
    """A process that runs a simulator has died."""


class SweepError(RuntimeError):
    """A sweep could finish no run, or lost its scheduler."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = sorted(set(known))
    by_lower_case = {known.lower(): known for known in names}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    choices = "" if nearest and len(names) > 12 else f" Choose from: {', '.join(names)}."
    return UsageError(f"Unknown {kind} {name!r}.{hint}{choices}")
