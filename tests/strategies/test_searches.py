"""The searches that pass over distant cells, against plain ones that look at every point."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

from cl_orl.kernels.launch import kernels_off, kernels_on
from cl_orl.strategies.selectors import cells, farthest, geometry, neighbours
from cl_orl.strategies.selectors.farthest import farthest_points
from cl_orl.strategies.selectors.neighbours import StateSpace

KINDS = st.sampled_from(["normal", "clusters", "repeats", "equal"])


def cloud(kind, rows, seed, size=3):
    stream = torch.Generator().manual_seed(seed)
    points = torch.randn(rows, size, generator=stream)
    alike = points[torch.randint(min(rows, 5), (rows,), generator=stream)]
    kinds = {"clusters": alike + 0.05 * points, "repeats": alike, "equal": 0 * points}
    return kinds.get(kind, points)


@contextmanager
def in_miniature(cell, kernels):
    with (
        kernels_on(1) if kernels else kernels_off(),
        patch.object(cells, "_CPU_CELL", cell),
        patch.object(neighbours, "_NEIGHBOURS_AT_ONCE", 512),
        patch.multiple(geometry, _LEAST_ROWS=4, _CPU_TILE=512),
    ):
        yield


@settings(max_examples=30)
@given(KINDS, st.integers(1, 500), st.integers(1, 40), st.sampled_from([30, 100, 1000]), st.data())
def test_the_nearest_rows_are_scipy_s(kind, rows, count, cell, data):
    states, some = cloud(kind, rows, count), torch.arange(0, rows, 7)
    among = data.draw(st.none() | st.integers(1, rows))
    with in_miniature(cell, kernels=data.draw(st.booleans())):
        space = StateSpace(states, among)
        squares, found = space.nearest(some, count)
    points = space.standardised(states)
    count = min(count, among or rows)
    distances, _ = KDTree(points[:among]).query(points[some], range(1, count + 1))
    assert all(len(set(own) & set(range(among or rows))) == count for own in found.tolist())
    torch.testing.assert_close(squares, (points[found] - points[some, None]).square().sum(2))
    np.testing.assert_allclose(squares.sort().values, distances**2, rtol=1e-5, atol=1e-5)


@settings(max_examples=40)
@given(KINDS, st.integers(1, 200), st.integers(1, 70), st.sampled_from([0.3, 0.96, 1.0]), st.data())
def test_each_farthest_point_is_the_farthest_from_those_before(kind, rows, finalists, margin, data):
    points, count = cloud(kind, rows, finalists), data.draw(st.integers(1, min(rows, 60)))
    stages = patch.multiple(farthest, _FINALISTS=finalists, _FIRST_STAGE=3, _MARGIN=margin)
    with in_miniature(30, kernels=data.draw(st.booleans())), stages:
        chosen = farthest_points(points, count)
    assert len(chosen) == len(chosen.unique()) == count
    gaps = (points[chosen, None] - points).square().sum(2).cummin(0).values[:-1]
    np.testing.assert_allclose(gaps.gather(1, chosen[1:, None])[:, 0], gaps.amax(1), atol=1e-5)


def test_equal_points_are_each_chosen_once():
    points = cloud("normal", 3, 0).repeat(7, 1)
    assert sorted(farthest_points(points, 21).tolist()) == list(range(21))


@pytest.mark.parametrize(
    "search",
    [
        lambda points: StateSpace(points).nearest(torch.arange(2000), 8),
        lambda points: farthest_points(points, 2000),
    ],
    ids=["nearest", "farthest"],
)
def test_a_search_works_out_under_a_third_of_the_distances_in_three_dimensions(search):
    points, counts, distances = cloud("normal", 20_000, 0), [], cells.Cell.distances

    def counted(cell, factors):
        counts.append(len(factors) * cell.columns.shape[1])
        return distances(cell, factors)

    small_cells = patch.object(cells, "_CPU_CELL", 400)
    with kernels_off(), small_cells, patch.object(cells.Cell, "distances", counted):
        search(points)
    assert 0 < sum(counts) < 2000 * len(points) / 3
