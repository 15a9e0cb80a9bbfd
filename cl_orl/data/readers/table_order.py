"""Where a table's episodes end, and the order of its rows, from its episode and step columns."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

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
    numbers = _numbered(frame[episode])
    changes = np.append(numbers[1:] != numbers[:-1], True)
    take_turns = changes.mean() > 0.5 and changes.sum() > len(np.unique(numbers))
    if not take_turns and (steps is None or ((steps[1:] > steps[:-1]) | changes[:-1]).all()):
        return None, changes
    runs = numbers if take_turns else np.cumsum(changes) - changes
    if steps is None:
        order = np.argsort(runs, kind="stable")
    else:
        order = np.lexsort((steps, runs))
        if ((np.diff(runs[order]) == 0) & (np.diff(steps[order]) == 0)).any():
            if take_turns:
                raise DataError(
                    f"its episodes take turns, and some have the same {episode[0]!r} and "
                    f"{step[0]!r}. Give `columns` an `episode` of all the columns that name one"
                )
            return None, changes | np.append(steps[1:] < steps[:-1], True)
    runs = runs[order]
    return order, np.append(runs[1:] != runs[:-1], True)


def _numbered(names: pd.DataFrame) -> Array:
    """A whole number for each row's episode, which rises with the episode's name."""
    if len(names.columns) == 1 and (only := np.asarray(names.iloc[:, 0])).dtype.kind == "i":
        return only
    # A spreadsheet may name an episode only in its first row.
    return names.ffill().groupby(list(names), dropna=False).ngroup().to_numpy()


def _steps(frame: pd.DataFrame, step: list[str]) -> Array | None:
    """Numbers that rise with time, if the table has a step column of numbers or of dates."""
    if not step or (column := frame[step[0]]).isna().all():
        return None
    if not (numbers := pd.to_numeric(column, errors="coerce")).hasnans:
        return np.asarray(numbers)
    readings = _as_times(column)
    orders = [times.argsort(kind="stable") for times in readings]
    is_unclear = len(orders) == 2 and not np.array_equal(orders[0], orders[1])
    if not readings:  # A time of day starts again at midnight, so it cannot sort the rows.
        clock = pd.to_timedelta(column.astype(str), errors="coerce")
        readings, is_unclear = [] if clock.hasnans else [np.asarray(pd.to_numeric(clock))], True
    if is_unclear:
        readings = [times for times in readings if (np.diff(times) >= 0).all()]
    if not readings:
        raise DataError(
            f"its step column {step[0]!r} has {column[numbers.isna()].iloc[0]!s:.40}, which is "
            "neither a number nor a clear date like 2024-01-31. Rename that column, if the rows "
            "are in order"
        )
    return readings[0]


def _as_times(column: "pd.Series[Any]") -> list[Array]:
    """Each reading of the whole column as times. With 01/02/2024, day or month may come first."""

    def times(format: str) -> list[Array]:
        dates = pd.to_datetime(column, errors="coerce", format=format, utc=True)
        return [] if dates.hasnans else [np.asarray(pd.to_numeric(dates))]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns if a date fits only the other order.
        guesses = {guess_datetime_format(str(column.iloc[0]), dayfirst=x) for x in (True, False)}
    others = sorted(filter(None, guesses))
    return times("ISO8601") or [reading for format in others for reading in times(format)]
