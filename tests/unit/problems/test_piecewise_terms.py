"""`Piece` and `TermSum` against closed forms, finite differences and a brute-force supremum."""

from math import inf

import numpy as np
import pytest
from numpy.testing import assert_allclose

from convexlearn.problems.terms.base import UnsupportedProblemError
from convexlearn.problems.terms.piece import Piece
from convexlearn.problems.terms.sums import TermSum

#: Each piece with its closed form.
PIECES = {
    "hinge": (Piece(0.0, 1.0), lambda u: np.maximum(u, 0)),
    "absolute": (Piece(-1.0, 1.0), np.abs),
    "square": (Piece(-inf, inf, 0.5), np.square),
    "squared hinge": (Piece(0.0, inf, 0.5), lambda u: np.maximum(u, 0) ** 2),
    "huber": (Piece(-1.0, 1.0, 0.5), lambda u: np.where(np.abs(u) <= 0.5, u**2, np.abs(u) - 0.25)),
    "upper limit": (Piece.from_upper_limit(3.0), lambda u: np.where(u <= 3, 0, inf)),
}
#: The spacing is a power of two, so that every kink and bound in these tests is a grid point.
GRID = np.arange(-40, 40, 2.0**-9)
each_seed = pytest.mark.parametrize("seed", range(25))


def evaluate_entries(term, points):
    """Return a `TermSum` of size 1 at each point, with infinity outside its domain."""
    lower, upper = term.get_domain()
    return np.array([term.evaluate(np.array([u])) if lower <= u <= upper else inf for u in points])


def draw_sum(seed):
    """Return a random `TermSum` of size 1, and its closed form."""
    rng, terms, summands = np.random.default_rng(seed), [], []
    for name in rng.choice(list(PIECES), rng.integers(1, 4)):
        weight, scale, shift = rng.uniform(0.5, 2), rng.choice([-2, -1, 0.5, 1]), rng.integers(-4, 5) / 4
        terms.append(PIECES[name][0].multiply(weight).precompose(scale, shift))
        summands.append((PIECES[name][1], weight, scale, shift))
    slope, constant = rng.uniform(-0.4, 0.4, 2)

    def evaluate(u):
        return (
            constant + slope * u + sum(weight * h(scale * u + shift) for h, weight, scale, shift in summands)
        )

    return TermSum(1, tuple(terms), slope, constant), evaluate


def compute_supremum(evaluate, s):
    """Return sup su − g(u) on the grid, or infinity if it is attained only at an end of the grid."""
    values = s * GRID - evaluate(GRID)
    return inf if values.max() > values[500:-500].max() + 1e-9 else values.max()


@pytest.mark.parametrize("name", PIECES)
def test_a_piece_with_vector_parameters_has_its_closed_form(name):
    (piece, evaluate), rng = PIECES[name], np.random.default_rng(0)
    weight, scale, shift, u = rng.uniform(0.5, 2, 200), *rng.normal(size=(3, 200)) * 2
    transformed, expected = (
        piece.multiply(weight).precompose(scale, shift),
        weight * evaluate(scale * u + shift),
    )
    lower, upper = transformed.get_domain()
    is_inside = (lower <= u) & (u <= upper)
    assert (is_inside == np.isfinite(expected)).all()
    assert_allclose(
        transformed.evaluate(np.clip(u, lower, upper))[is_inside], expected[is_inside], atol=1e-12
    )


def test_a_zero_weight_or_an_infinite_limit_removes_an_entry():
    square = PIECES["square"][0].multiply(np.array([0.0, 2.0]))
    assert square.evaluate(np.array([3.0, 3.0])).tolist() == [0, 18]
    assert Piece.from_upper_limit(np.array([inf, 2.0])).get_domain()[1].tolist() == [inf, 2]


@each_seed
def test_the_subdifferential_is_the_interval_between_one_sided_differences(seed):
    (term, evaluate), step = draw_sum(seed), 2.0**-24
    u = np.arange(-8, 8, 0.125)
    u = u[np.isfinite(evaluate(u))]
    least, greatest = term.compute_subdifferential(u)
    assert_allclose(least, (evaluate(u) - evaluate(u - step)) / step, atol=1e-4)
    assert_allclose(greatest, (evaluate(u + step) - evaluate(u)) / step, atol=1e-4)


@each_seed
def test_the_conjugate_is_the_brute_force_supremum(seed):
    (term, evaluate), slopes = draw_sum(seed), np.linspace(-3, 3, 25)
    expected = [compute_supremum(evaluate, s) for s in slopes]
    assert_allclose(evaluate_entries(term.conjugate(), slopes), expected, atol=1e-4)


@each_seed
def test_the_biconjugate_is_the_function(seed):
    (term, evaluate), u = draw_sum(seed), np.linspace(-7.3, 7.3, 31)
    assert_allclose(evaluate_entries(term.conjugate().conjugate(), u), evaluate(u), atol=1e-10)


@each_seed
def test_precomposition_includes_the_linear_part(seed):
    (term, evaluate), u = draw_sum(seed), np.linspace(-7.3, 7.3, 31)
    assert_allclose(evaluate_entries(term.precompose(-1.5, 0.3), u), evaluate(0.3 - 1.5 * u), atol=1e-10)


@each_seed
def test_the_envelope_and_the_minimizer_match_a_grid_search(seed):
    term, evaluate = draw_sum(seed)
    term += TermSum(1, (PIECES["square"][0],))
    values, indices = evaluate(GRID) + GRID**2, np.flatnonzero(np.abs(GRID) < 4)[::200]
    expected = np.minimum.accumulate(values[::-1])[::-1]
    assert_allclose(evaluate_entries(term.compute_envelope(), GRID[indices]), expected[indices], atol=1e-4)
    assert_allclose(term.compute_least_minimizer(), GRID[values.argmin()], atol=2.0**-9)


def test_each_entry_of_a_vector_has_its_own_conjugate():
    weight, kink, s = np.array([1.0, 2, 0.5]), np.array([-1.0, 0, 2]), np.array([3.0, -0.5, -4])
    term = TermSum(3, (Piece(-weight, weight, 0.0, kink), Piece(-inf, inf, 0.5)))
    expected = sum(
        compute_supremum(lambda u, i=i: weight[i] * np.abs(u - kink[i]) + u**2, s[i]) for i in range(3)
    )
    assert term.conjugate().evaluate(s) == pytest.approx(expected, abs=1e-5)


def test_contradictory_bounds_have_no_conjugate():
    bounds = Piece.from_upper_limit(0.0), Piece.from_upper_limit(-1.0).precompose(-1.0, 0.0)
    with pytest.raises(UnsupportedProblemError, match="contradict"):
        TermSum(1, bounds).conjugate()


def test_a_subgradient_is_split_between_a_cost_and_a_constraint():
    term = TermSum(3, (Piece(-1.0, 1.0), Piece.from_upper_limit(2.0)), slope=0.5)
    u, subgradient = np.array([0.0, 1, 2]), np.array([0.2, 1.5, 4])
    assert_allclose(term.split_subgradient(u, subgradient), [[-0.3, 1, 1], [0, 0, 2.5]])
    assert term.compute_gap(u, subgradient) == pytest.approx(0, abs=1e-14)
    # At u = 1, s = 1 the gap is g(1) + g*(1) − 1 = 1.5 + 0 − 1.
    assert term.compute_gap(u, np.array([0.2, 1, 4])) == pytest.approx(0.5)
