import json

import pytest

from cl_orl import UsageError
from cl_orl.tasks.sequence import choose_tasks
from cl_orl.tasks.sequence_file import built_in_sequences, find_sequence, read_sequence

ENTRY = {"task": "cheetah_dir:0", "generate": "random"}


def test_built_in_sequences_are_valid_and_named_after_their_files():
    sequences = built_in_sequences()
    assert {"cheetah_dir_random", "cheetah_dir_medium", "cheetah_dir_expert"} <= set(sequences)
    for name, path in sequences.items():
        assert read_sequence(path).name == name


def test_tasks_can_be_reordered_and_repeated():
    entries = choose_tasks(read_sequence(find_sequence("cheetah_dir_expert")), [1, 0, 1])
    assert [entry.task for entry in entries] == ["cheetah_dir:1", "cheetah_dir:0", "cheetah_dir:1"]
    assert {entry.generate for entry in entries} == {"expert"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(tmp_path, encoding):
    path = tmp_path / "séquence à moi.json"
    text = json.dumps({"name": "été", "tasks": [ENTRY]}, indent=1, ensure_ascii=False)
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert read_sequence(find_sequence(str(path))).name == "été"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"name": "x", "tasks": []}, "tasks cannot be"),
        ({"name": "x", "taks": [ENTRY]}, "taks is not a known key"),
        ({"name": "x", "tasks": [ENTRY, ENTRY | {"episodes": 0}]}, r"tasks\[1\].episodes"),
        ({"name": "x", "tasks": [ENTRY | {"task": "cheetah_dir:2"}]}, "tasks 0 to 1"),
        ({"name": "x", "tasks": [ENTRY | {"task": "cheeta_dir:0"}]}, "mean 'cheetah_dir'"),
        ({"name": "x", "tasks": [ENTRY] * 501}, "at most 500"),
    ],
)
def test_a_bad_file_is_refused_by_its_key(tmp_path, content, message):
    path = tmp_path / "bad.json"
    path.write_text(json.dumps(content))
    with pytest.raises(UsageError, match=message):
        choose_tasks(read_sequence(path), None)
