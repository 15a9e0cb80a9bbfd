"""Tables, however they were saved, give the rows of the arrays that they were made of."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cl_orl
from cl_orl import UnsupportedError, UsageError
from tests.helpers import make_columns

ARRAYS = make_columns(60, 11, timeouts=[19, 59], terminals=[34], successors=True)
ARRAYS["rewards"] = np.linspace(-2500.5, 3.25, 60, dtype="f")
EXPECTED = cl_orl.load_dataset(ARRAYS)
LENGTHS = [20, 15, 25]


def frame(pattern="{}_{}", names=("obs", "action", "next_obs")):
    keys = zip(names, ("observations", "actions", "next_observations"), strict=True)
    columns = {
        pattern.format(name, i): x for name, key in keys for i, x in enumerate(ARRAYS[key].T)
    }
    columns |= {"reward": ARRAYS["rewards"], "terminated": ARRAYS["terminals"]}
    columns["episode"] = np.repeat(np.arange(3), LENGTHS)
    return pd.DataFrame(columns | {"step": np.concatenate([np.arange(n) for n in LENGTHS])})


def assert_reads(source, **options):
    assert cl_orl.load_dataset(source, **options).fingerprint() == EXPECTED.fingerprint()


def saved(table, change=lambda text: text, encoding="utf-8", **options):
    text = table.to_csv(**{"index": False} | options)
    Path("data.csv").write_bytes(change(text).encode(encoding))
    return "data.csv"


@given(
    sep=st.sampled_from(",;\t| "),
    decimal=st.sampled_from(".,"),
    index=st.booleans(),
    index_label=st.sampled_from([None, False]),
    quoting=st.sampled_from([0, 1]),
    lineterminator=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from(["", "Relevés, 2024\n\n", "sep=;\n"]),
)
def test_every_way_of_saving_a_csv(title, **options):
    assert_reads(saved(frame(), lambda text: title + text, **options))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", ",\n"),
        lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1),
        lambda text: text.replace(",", ", "),
        lambda text: text.replace("\n", "\n\n", 5) + ",,,\n,,,\n",
        lambda text: "# " + text,
        lambda text: text.replace("True", "WAHR").replace("False", "FALSCH"),
        lambda text: text.replace("False", ""),
        lambda text: text.replace("-2500.5", '"-2,500.5"'),
        lambda text: text.replace(",-", ",\u2212"),
        lambda text: text.replace("\n", "\n" + text.partition("\n")[0] + "\n", 3),
    ],
)
def test_a_spreadsheet_s_blemishes(change):
    assert_reads(saved(frame(), change))


@pytest.mark.parametrize(
    "table",
    [
        frame("{}{}", ("State", "Act", "NextState")),
        frame("{}[{}]", ("observation", "actions", "next observation")),
        frame("{}.x{}y"),
        frame()[sorted(frame().columns)],
        frame().sample(frac=1, random_state=0),
        frame().sort_values("step", kind="stable").drop(columns="step"),
        frame().assign(episode=np.repeat(["b", "a", "b"], LENGTHS)),
        frame().drop(columns="episode"),
        frame().set_index(["episode", "step"]),
    ],
)
def test_usual_names_and_any_order(table):
    assert_reads(table)


def test_columns_of_lists():
    lists = {key: list(ARRAYS[key]) for key in ("observations", "actions", "next_observations")}
    table = pd.DataFrame(ARRAYS | lists)
    table.to_parquet("data.parquet")
    assert_reads(table)
    assert_reads("data.parquet")
    assert_reads(saved(table := table.assign(**{key: ARRAYS[key].tolist() for key in lists})))
    assert_reads(saved(table.assign(actions=[f"[{a}\n {b}]" for a, b in ARRAYS["actions"]])))


def test_the_caller_s_frame_is_not_changed():
    table = frame().iloc[::-1]
    before = table.copy()
    cl_orl.load_dataset(table)
    pd.testing.assert_frame_equal(table, before)


def test_other_names_are_mapped(cli):
    table = frame(names=("sensor", "valve", "later")).rename(columns={"reward": "Yield (kg)"})
    names = {
        x: [name for name in table if name.startswith(x)] for x in ("sensor", "valve", "later")
    }
    roles = dict(zip(("observations", "actions", "next_observations"), names.values(), strict=True))
    assert_reads(saved(table, sep=";"), columns=roles | {"rewards": "yield kg"})
    flags = [f"--columns={role}={','.join(own)}" for role, own in roles.items()]
    facts = json.loads(cli("data", "inspect", "data.csv", "--json", *flags).out)
    assert (facts["observation_size"], facts["episodes"]) == (11, 3)
    assert "Yield (kg)" in facts["repairs"][-1]
    with pytest.raises(UsageError, match=r"sensor_0, sensor_1.*with `columns`"):
        cl_orl.load_dataset("data.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("obs,action,reward\n1.5,,2\n", "line 2, the column 'action' is empty"),
        ("Log\nobs,action,reward\n1.5,0.5,2\n2,n/a,3\n", "line 4, .* n/a, which is not a number"),
        ("obs;action;reward\n1,234;2,345;3\n", "decimal comma or thousands"),
        ("obs,action,reward\n1,5,0,5,2\n", "line 2 has more values"),
        ("obs,obs,action\n1.5,0.5,2\n", "two of its columns are named 'obs'"),
        ("obs,action\n", "no rows"),
        ('obs,action\n"[1, 2]",0.5\n[1],0.5\n', "line 3, .* does not have 2 numbers"),
        ("obs,action,reward\n1.5,0,2\n2.5,1,2\n", "discrete actions"),
    ],
)
def test_a_message_names_the_cause(text, message):
    Path("data.csv").write_text(text)
    with pytest.raises(UsageError, match=message):
        cl_orl.load_dataset("data.csv")


def test_a_column_splits_it_into_tasks(cli, run):
    saved(frame().assign(Site=np.repeat(["Zürich", "Bern", "Zürich"], LENGTHS)))
    assert cli("data", "split", "data.csv", "--by=column", "--column=site", "--out=by").status == 0
    tasks = json.loads(Path("by/sequence.json").read_text())["tasks"]
    assert [task["name"] for task in tasks] == ["site Zürich", "site Bern"]
    parts = [cl_orl.load_dataset(Path("by", task["data"])) for task in tasks]
    assert [len(part) for part in parts] == [45, 15]
    part = {"by": "column", "column": "site", "index": 1, "of": 2}
    done = run({"tasks": [{"data": "data.csv", "part": part}]}, algo="bc", steps=1)
    assert done.provenance["datasets"][0]["sha256"] == parts[1].fingerprint()


def test_without_rewards_only_cloning_runs(run):
    sequence = {"tasks": [{"data": saved(frame().drop(columns="reward"))}] * 2}
    assert run(sequence, algo="bc", replay="bc", steps=2).cost["updates"] == 4
    for options in ({}, {"algo": "dt"}, {"algo": "bc", "replay": "bc", "select": "max_reward"}):
        with pytest.raises(UnsupportedError, match="needs rewards"):
            run(sequence, **options)
