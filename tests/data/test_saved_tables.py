"""Tables as loggers and spreadsheets leave them: long, with units, totals, dates and odd text."""

import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cl_orl
from cl_orl import UsageError
from tests.data.test_tables import ARRAYS, LENGTHS, assert_reads, frame, saved


def with_lists(spell):
    vectors = ("observations", "actions", "next_observations")
    lists = {key: [spell([str(x) for x in row]) for row in ARRAYS[key]] for key in vectors}
    return pd.DataFrame(ARRAYS | lists)


@pytest.mark.parametrize("form", ["frame", "csv", "parquet", "lists"])
def test_long_episodes_without_successors(form):
    """Such episodes lose their last rows in place, and so must the columns without a role."""
    rows = np.arange(9000)
    states = np.column_stack([np.sin(rows / 50), np.cos(rows / 50)]).round(4)
    table = pd.DataFrame({"obs_0": states[:, 0], "obs_1": states[:, 1], "action": rows / 9000})
    table = table.assign(episode=rows // 3000, site=np.repeat(["a", "b", "c"], 3000), load=rows)
    before = table.copy()
    table.to_parquet("data.parquet")
    lists = table.drop(columns=["obs_0", "obs_1"]).assign(obs=states.tolist())
    sources = {"frame": table, "parquet": "data.parquet"}
    data = cl_orl.load_dataset(sources.get(form, saved(lists if form == "lists" else table)))
    kept = rows[rows % 3000 != 2999]
    np.testing.assert_allclose(data.observations, states[kept], atol=1e-7)
    np.testing.assert_allclose(data.next_observations, states[kept + 1], atol=1e-7)
    assert data.infos["load"].tolist() == kept.tolist()
    assert data.infos["site"].tolist() == table["site"][kept].tolist()
    pd.testing.assert_frame_equal(table, before)


def test_thousands_far_down_a_column_do_not_change_its_other_numbers():
    lines = ["obs;action;terminated", *["1,125;0,5;1"] * 300_000, "1.234,5;0,5;1"]
    Path("data.csv").write_text("\n".join(lines))
    assert np.unique(cl_orl.load_dataset("data.csv").observations).tolist() == [1.125, 1234.5]


@pytest.mark.parametrize("between", [", ", "; ", ";", " "])
def test_lists_with_decimal_commas(between):
    table = with_lists(lambda row: f"[{between.join(x.replace('.', ',') for x in row)}]")
    assert_reads(saved(table, sep=";", decimal=","))


@pytest.mark.parametrize(
    "spell",
    [
        lambda row: f"[{','.join(row)}]",
        lambda row: f"({', '.join(row)},)",
        lambda row: f"[{', '.join(f'np.float32({x})' for x in row)}]",
    ],
)
def test_lists_with_decimal_points_among_decimal_commas(spell):
    assert_reads(saved(with_lists(spell), sep=";", decimal=","))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("obs;action\n[1,5];0,5\n[2,5];0,5\n", "line 2, .* could be one number or two"),
        ("obs;action\n[1.5 2];0.5\n[1.5 2 3];0.5\n", "line 3, .* does not have 2 numbers"),
        ("obs;action\n[1.5 2];0.5\n[];0.5\n", "line 3, .* does not have 2 numbers"),
        ("obs;action\n[1.5 2];0.5\n[1.5 nan];0.5\n", "line 3, .* is not a number"),
        ("obs,action\nm,m/s\n1.5,0.5\n2.5,\n", "line 4, the column 'action' is empty"),
        (
            "t,obs,action\n02/01/2024,1.5,0.5\n01/02/2024,1.5,0.5\n02/01/2024,1.5,0.5\n",
            "clear date",
        ),
    ],
)
def test_what_is_unclear_is_refused(text, message):
    Path("data.csv").write_text(text)
    with pytest.raises(UsageError, match=message):
        cl_orl.load_dataset("data.csv")


def test_a_row_of_units_is_left_out():
    units = ",".join(np.resize(["m/s", "-", "", "[°C]", "1/s"], frame().shape[1]))
    assert_reads(saved(frame(), lambda text: text.replace("\n", f"\n{units}\n", 1)))
    assert "line 2 has no numbers" in " ".join(cl_orl.load_dataset("data.csv").repairs)


def test_a_row_of_totals_is_left_out():
    table = frame().astype(float).assign(site="north")
    table.loc[len(table)] = {**table.sum(numeric_only=True), "site": "Total"}
    assert_reads(saved(table, lambda text: text + ",,\n"))
    assert "line 62 sums up" in " ".join(cl_orl.load_dataset("data.csv").repairs)
    assert_reads(saved(frame().assign(site="Total")))


@pytest.mark.parametrize("format", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%d.%m.%Y", "%d %b %Y"])
def test_dates_order_the_rows(format):
    days = pd.date_range("2024-01-01", periods=sum(LENGTHS)).strftime(format)
    assert_reads(saved(frame().assign(step=days).sample(frac=1, random_state=0)))


def test_rows_in_order_show_whether_day_or_month_comes_first():
    times = pd.date_range("2024-01-11", periods=30, freq="h").append(
        pd.date_range("2024-02-01", periods=30, freq="h")
    )
    assert_reads(saved(frame().assign(step=times.strftime("%d/%m/%Y %H:%M"))))


@pytest.mark.parametrize("text", ["👨\u200d🔬", "\x1b[31mred\x1b[0m", "north\0"])
def test_odd_text_in_another_column(text):
    assert_reads(saved(frame().assign(note=text)))


def test_an_accented_name_has_one_spelling():
    names = [unicodedata.normalize(form, "Zürich") for form in ("NFD", "NFC", "NFD")]
    data = cl_orl.load_dataset(saved(frame().assign(site=np.repeat(names, LENGTHS))))
    assert set(data.infos["site"]) == {names[1]}


def test_a_gzipped_csv():
    frame().to_csv("data.csv.gz", sep=";", decimal=",")
    assert_reads("data.csv.gz")
    Path("cut.csv.gz").write_bytes(Path("data.csv.gz").read_bytes()[:-100])
    with pytest.raises(UsageError, match="damaged or cut off"):
        cl_orl.load_dataset("cut.csv.gz")


def test_steps_with_thousands_separators():
    steps = [f"{step * 100:,}" for step in frame()["step"]]
    assert_reads(saved(frame().assign(step=steps).sample(frac=1, random_state=0)))


def test_times_of_day_never_reorder_the_rows():
    def times(start):
        return pd.date_range(start, periods=sum(LENGTHS), freq="s").strftime("%H:%M:%S")

    assert_reads(saved(frame().assign(step=times("2024-01-01 12:00:00"))))
    with pytest.raises(UsageError, match="23:59:50, which is neither"):
        cl_orl.load_dataset(saved(frame().assign(step=times("2024-01-01 23:59:50"))))
