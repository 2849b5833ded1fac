import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gpu_cascade import InputError, Lattice
from gpu_cascade.kernels.regions import Region
from tests.support import oracle

shapes = st.lists(st.integers(1, 8), min_size=1, max_size=3).map(tuple)


@given(shapes, st.booleans(), st.integers(0, 22))
def test_geometry_equals_counting(shape, periodic, radius):
    space, centres = Lattice(shape, periodic), oracle.sites(shape)
    apart = oracle.distances(shape, periodic)
    assert space.diameter == apart.max()
    np.testing.assert_array_equal(space.ball(centres, radius).flatten(1), apart <= radius)
    counts = {
        space.ball_size: (apart <= radius).sum(1),
        space.boundary_size: (apart == radius).sum(1),
        space.growth: np.maximum(radius + 1 - apart, 0).sum(1),
    }
    for size, expected in counts.items():
        np.testing.assert_array_equal(size(radius, centres), expected)
        assert not periodic or size(radius) == expected[0]


def test_without_a_centre_sizes_are_those_of_the_infinite_lattice():
    line, plane, solid = (Lattice((3,) * ndim) for ndim in (1, 2, 3))
    for t in (1, 2, 7, 10**7):
        assert [line.ball_size(t), plane.ball_size(t)] == [2 * t + 1, 2 * t * (t + 1) + 1]
        assert [plane.boundary_size(t), solid.boundary_size(t)] == [4 * t, 4 * t * t + 2]
        assert line.growth(t) == (t + 1) ** 2
    assert solid.boundary_size(0) == 1
    assert solid.ball_size(10**7, centre=(0, 1, 2)) == 27


@pytest.mark.parametrize("space", [Lattice(9), Lattice((9, 9, 9)), Lattice((4, 5), periodic=True)])
def test_inverse_growth_undoes_growth(space):
    for t in (0, 1, 5, 300):
        assert space.inverse_growth(space.growth(t)) == t
        assert space.inverse_growth((space.growth(t) + space.growth(t + 1)) / 2) == t + 0.5
    assert space.inverse_growth(0.2) == 0


@given(shapes, st.booleans(), st.integers(0, 99))
def test_a_widened_region_holds_every_cell_within_reach(shape, periodic, seed):
    shape, rng = tuple(side + 3 for side in shape), np.random.default_rng(seed)
    centres = rng.integers(shape, size=(1 + seed % 3, len(shape)))
    apart = oracle.distances(shape, periodic, centres).min(0).reshape(shape)
    region = Region.around(apart == 0)
    for radius in range(6):
        held = region.spread(torch.ones(1, region.size), shape, 0)[0].numpy() == 1
        np.testing.assert_array_equal(
            region.coordinates(torch.arange(region.size)), np.argwhere(held)
        )
        assert held[apart <= radius].all()
        assert periodic or len(centres) > 1 or not held[apart > radius].any()
        region = region.widen(shape, periodic)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Lattice((2, 2, 2, 2)), "1, 2 or 3 axes"),
        (lambda: Lattice((3, 0)), "each side"),
        (lambda: Lattice((3, 2.5)), "each side"),
        (lambda: Lattice((3, 3)).ball((3, 0), 1), r"\(3, 0\) is not a site"),
        (lambda: Lattice((3, 3)).ball((0.5, 0), 1), "is not a site"),
        (lambda: Lattice((3, 3)).ball((1,), 1), "has 2 coordinates"),
        (lambda: Lattice((3, 3)).ball_size(-1), "radius must be"),
        (lambda: Lattice((3, 3)).ball_size(0.5, (1, 1)), "radius must be"),
        (lambda: Lattice((10**6, 10**6)).ball((1, 1), 1), "GiB of memory"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
