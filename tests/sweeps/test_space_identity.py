"""A search space decides which runs are made, and is no part of any."""

from pathlib import Path

import pytest

from cl_orl.config.plugins import from_file

MINE = """
from cl_orl import Replay

class Mine(Replay):
    noise: float = 0.1
    {declaration}

    def label(self, rows, learner):
        return rows.weighted({weight})
"""


@pytest.mark.parametrize(
    ("weight", "codes"),
    [("self.noise", 1), ("len(self.search_space)", 3), ("len(getattr(self, 'search_space'))", 3)],
)
def test_a_search_space_identifies_a_plug_in_only_if_its_code_reads_it(weight, codes):
    hashes = set()
    for declaration in ("", "search_space = {'noise': '0..1'}", "search_space: dict = {}"):
        Path("mine.py").write_text(MINE.format(declaration=declaration, weight=weight))
        hashes.add(from_file(Path("mine.py"), "Mine").fingerprint.sha256)
    assert len(hashes) == codes
