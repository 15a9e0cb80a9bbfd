import os
import sys
from contextlib import closing
from importlib import import_module

import psutil
import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux pins processes to cores.")
def test_a_team_is_pinned_and_runs_only_in_its_turn():
    before = os.sched_getaffinity(0)
    cores = (frozenset([min(before)]), frozenset([max(before)]))
    with closing(import_module("race").Team(cores)) as team:
        assert team.call(os.sched_getaffinity, 0) == list(cores)
        ids = team.call(os.getpid)
        assert all(os.WIFSTOPPED(os.waitpid(process, os.WUNTRACED)[1]) for process in ids)
    assert not any(map(psutil.pid_exists, ids))
    assert os.sched_getaffinity(0) == before
