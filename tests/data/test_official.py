"""Downloads, against a server on loopback that misbehaves on request."""

import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from gymnasium.spaces import Box

from cl_orl import UsageError, load_dataset
from cl_orl.data import generation, official
from cl_orl.data.catalogue import d4rl_files
from cl_orl.envs.families import FamilyTask
from tests.helpers import columns_of, make_columns, write_hdf5, write_minari

ID, NAME = "hopper-medium-v2", "hopper_medium-v2.hdf5"


@pytest.fixture
def server(monkeypatch):
    files, asked, done = {}, [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            _, mode, path = self.path.split("/", 2)
            body = files.get(path)
            if mode == "refuses" or body is None:
                self.send_error(403 if body else 404)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            half = body[: len(body) // 2]
            self.wfile.write({"works": body, "corrupts": body[::-1]}.get(mode, half))
            if mode == "stalls":
                done.wait(20)

        def log_message(self, *arguments):
            pass

    def behave(*modes):
        base = f"http://127.0.0.1:{http.server_port}"
        monkeypatch.setattr(official, "D4RL_URLS", [f"{base}/{m}/{{path}}" for m in modes])
        minari = [f"{base}/{m}/{{group}}/{{rest}}/{{name}}" for m in modes]
        monkeypatch.setattr(official, "MINARI_URLS", minari)

    monkeypatch.setattr(official, "TIMEOUT_SECONDS", 1.0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield SimpleNamespace(files=files, asked=asked, behave=behave)
        done.set()
        http.shutdown()


@pytest.fixture
def published(server, monkeypatch):
    """A small recording, published under a real id."""
    data = generation.cached(FamilyTask("hopper", 0), "random", 300)
    body = Path(write_hdf5("upstream", columns_of(data))).read_bytes()
    file = replace(d4rl_files()[ID], sha256=hashlib.sha256(body).hexdigest())
    monkeypatch.setitem(d4rl_files(), ID, file)
    server.files[f"gym_mujoco_v2/{NAME}"] = body
    return data


FAULTS = {"refuses": "HTTP 403", "stalls": "failed", "cuts": "failed", "corrupts": "wrong checksum"}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_mirror_takes_over(server, published, fault):
    server.behave(fault, "works")
    assert load_dataset(ID).fingerprint() == published.fingerprint()
    assert len(server.asked) == 2


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failure_leaves_nothing_and_says_what_to_do(server, published, cli, tmp_path, fault):
    server.behave(fault)
    result = cli("run", "--dataset", ID)
    assert result.status == 2
    for words in (NAME, FAULTS[fault], f"Put it in {tmp_path / 'd4rl'}", "--source generated"):
        assert words in result.err
    assert [path for path in (tmp_path / "d4rl").iterdir() if path.suffix != ".lock"] == []
    server.behave("works")
    assert cli("data", "download", ID).out.strip() == str(tmp_path / "d4rl" / NAME)


def test_official_data_is_fetched_once_and_scored_by_d4rl_s_references(server, published, run):
    server.behave("works")
    first, _ = run(ID), run(ID)
    assert len(server.asked) == 1
    assert "(official data)" in str(first)
    expected = 100 * (first.returns[1][0] + 20.272305) / (3234.3 + 20.272305)
    assert first.scores[1][0] == pytest.approx(expected)


def test_a_cached_file_with_other_bytes_is_kept_and_not_called_official(run, capsys):
    data = generation.cached(FamilyTask("hopper", 0), "random", 300)
    path = Path(write_hdf5(f"d4rl/{NAME}", columns_of(data)))
    first = run(ID)
    assert "does not have the published checksum" in capsys.readouterr().err
    assert first.provenance["datasets"][0]["origin"] == "file"
    write_hdf5(path, columns_of(data) | {"rewards": data.rewards + 1})
    with pytest.raises(UsageError, match="the data is not the same"):
        run(ID, out=first.folder)


def test_versions_of_a_dataset_are_separate_runs(run):
    columns = columns_of(generation.cached(FamilyTask("hopper", 0), "random", 300))
    for name in ("hopper_medium.hdf5", NAME):
        write_hdf5(f"d4rl/{name}", columns)
    old, new = (run(f"hopper-medium-v{version}", out=None) for version in (0, 2))
    assert old.folder != new.folder
    assert old.config["dataset"] != new.config["dataset"]


def test_a_cut_off_minari_download_is_tried_again(server):
    data = load_dataset(make_columns(10, timeouts=[9], successors=True))
    spaces = {"observation_space": Box(-9, 9, (3,)), "action_space": Box(-1, 1, (2,))}
    for path in (write_minari("upstream-v0", data, None, **spaces) / "data").iterdir():
        server.files[f"mujoco/drift/simple-v0/{path.name}"] = path.read_bytes()
    server.behave("cuts")
    with pytest.raises(UsageError, match="minari download mujoco/drift/simple-v0"):
        load_dataset("mujoco/drift/simple-v0")
    server.behave("works")
    assert load_dataset("mujoco/drift/simple-v0").fingerprint() == data.fingerprint()
