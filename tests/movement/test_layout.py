import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from study.movement.gibbs.packing import Grid, in_tiers


def grid_of(lengths):
    return Grid.of(np.concatenate([np.arange(length) == 0 for length in lengths]))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(3, 400), min_size=1, max_size=40))
def test_each_segment_runs_down_one_column_in_blocks_of_its_own(lengths):
    grid = grid_of(lengths)
    assert len(set(grid.cells)) == sum(lengths)
    for cells in np.split(grid.cells, np.cumsum(lengths)[:-1]):
        assert (np.diff(cells) == grid.shape[1]).all() and cells[0] // grid.shape[1] % grid.block == 0
    values = np.arange(3 * sum(lengths)).reshape(-1, 3)
    np.testing.assert_array_equal(grid.collect(grid.spread(values)), values)


def test_one_long_track_does_not_pad_the_others():
    for others in (9, 199):
        lengths = [50 * 300] + [300] * others
        assert np.prod(grid_of(lengths).shape) < 1.8 * sum(lengths)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 12) | st.integers(0, 200), min_size=2, max_size=300).filter(any), st.integers(1, 8))
def test_each_steps_fixes_run_down_one_column_to_the_end_of_its_tier(counts, repeats):
    counts = np.tile(counts, repeats)
    later = np.arange(len(counts)).repeat(counts)
    grid, tiers, places = in_tiers(later, len(counts))
    rows, columns = np.divmod(grid.cells, grid.shape[1])
    assert len(set(grid.cells)) == len(later) and rows.min() >= 0 and rows.max() < grid.shape[0]
    np.testing.assert_array_equal(tiers[rows] * grid.shape[1] + columns, places[later])
    last = np.diff(later, append=-1) != 0
    assert (np.diff(rows)[~last[:-1]] == 1).all()
    assert (np.array([*tiers, -1])[rows[last] + 1] != tiers[rows[last]]).all()
    assert np.prod(grid.shape) <= 1.125 * len(later)
