"""Where a table's episodes end, and the order of its rows, from its episode and step columns."""

import numpy as np
import pandas as pd

from cl_orl.data.rows import DataError
from cl_orl.envs.base import Array


def episodes_in_order(
    frame: pd.DataFrame, episode: list[str], step: list[str]
) -> tuple[Array | None, Array | None]:
    """The order of the rows, unless it is right already, and then each episode's last row.

    An episode's number may come again later, as at another site. But where the number changes from
    row to row, episodes have taken turns, and are gathered.
    """
    steps = _steps(frame, step)
    if not episode:
        restarts = None if steps is None else np.append(steps[1:] < steps[:-1], True)
        return None, restarts if restarts is not None and restarts.mean() < 0.4 else None
    # A spreadsheet may name an episode only in its first row.
    numbers = frame[episode].ffill().groupby(episode, dropna=False).ngroup().to_numpy()
    changes = np.append(numbers[1:] != numbers[:-1], True)
    take_turns = changes.mean() > 0.5 and changes.sum() > numbers.max() + 1
    runs = numbers if take_turns else np.cumsum(changes) - changes
    if steps is None or (not take_turns and ((steps[1:] > steps[:-1]) | changes[:-1]).all()):
        order = np.argsort(runs, kind="stable") if take_turns else None
    else:
        order = np.lexsort((steps, runs))
        if ((np.diff(runs[order]) == 0) & (np.diff(steps[order]) == 0)).any():
            if take_turns:
                raise DataError(
                    f"its episodes take turns, and some have the same {episode[0]!r} and "
                    f"{step[0]!r}. Give `columns` an `episode` of all the columns that name one"
                )
            return None, changes | np.append(steps[1:] < steps[:-1], True)
    runs = runs if order is None else runs[order]
    return order, np.append(runs[1:] != runs[:-1], True)


def _steps(frame: pd.DataFrame, step: list[str]) -> Array | None:
    """Numbers that rise with time, if the table has a step column of numbers or of ISO dates."""
    if not step:
        return None
    column = frame[step[0]]
    if (numbers := pd.to_numeric(column, errors="coerce")).hasnans:
        dates = pd.to_datetime(column, errors="coerce", format="ISO8601", utc=True)
        if dates.hasnans:
            cell = column[numbers.isna()].iloc[0]
            raise DataError(
                f"its step column {step[0]!r} has {cell!s:.40}, which is neither a number "
                "nor a date like 2024-01-31. Rename that column, if the rows are in order"
            )
        numbers = pd.to_numeric(dates)
    return np.asarray(numbers)
