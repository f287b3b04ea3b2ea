"""Smooth losses and entropies against closed forms, finite differences and a brute-force supremum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import logsumexp, xlogy

from convexlearn.problems.terms.base import UnsupportedProblemError
from convexlearn.problems.terms.entropy import Entropy, GroupSum
from convexlearn.problems.terms.losses import ExponentialLoss, LogisticLoss, SoftmaxLoss, SquaredLoss
from convexlearn.problems.terms.piece import Piece
from convexlearn.problems.terms.sums import TermSum

WEIGHT, SCALE, SHIFT = np.array([0.5, 1, 2, 3]), np.array([1, -1, 0.5, -2]), np.array([0, 0.3, -1, 0.5])
CLASSES = np.array([2, 0, 1, 0])
#: Each loss, with its value on each row of a matrix of scores.
LOSSES = {
    "squared": (SquaredLoss(WEIGHT, shift=SHIFT), lambda f: WEIGHT * (f[:, 0] + SHIFT) ** 2 / 2),
    "exponential": (
        ExponentialLoss(WEIGHT, SCALE, SHIFT),
        lambda f: WEIGHT * np.exp(SCALE * f[:, 0] + SHIFT),
    ),
    "logistic": (
        LogisticLoss(WEIGHT, SCALE, SHIFT),
        lambda f: WEIGHT * np.logaddexp(0, SCALE * f[:, 0] + SHIFT),
    ),
    "softmax": (
        SoftmaxLoss(WEIGHT, class_count=3, classes=CLASSES),
        lambda f: WEIGHT * (logsumexp(f, axis=1) - f[np.arange(4), CLASSES]),
    ),
}
each_loss = pytest.mark.parametrize("name", LOSSES)


def draw_scores(name, seed):
    return np.random.default_rng(seed).normal(size=(4, 3 if name == "softmax" else 1))


@each_loss
def test_values_and_derivatives_match_finite_differences(name):
    (loss, evaluate), f, direction = LOSSES[name], draw_scores(name, 0), draw_scores(name, 1)
    expansion, step = loss.expand(f), 1e-6 * direction
    assert_allclose(expansion.losses, evaluate(f), rtol=1e-13)
    expected_slope = (evaluate(f + step) - evaluate(f - step)) / 2e-6
    assert_allclose((expansion.slopes * direction).sum(axis=1), expected_slope, rtol=1e-7)
    expected_product = (loss.expand(f + step).slopes - loss.expand(f - step).slopes) / 2e-6
    assert_allclose(loss.apply_hessian(expansion, direction), expected_product, atol=1e-7)
    factors = loss.iterate_hessian_factors(expansion)
    assert_allclose(sum(np.outer(c * (direction @ v), v) for c, v in factors), expected_product, atol=1e-7)


@each_loss
@pytest.mark.parametrize("distance", [0.0, 1e-5, 0.1, 1.0])
def test_the_gap_uses_the_numerical_conjugate(name, distance):
    (loss, evaluate), f = LOSSES[name], draw_scores(name, 0)
    expansion, s = loss.expand(f), loss.expand(f + distance * draw_scores(name, 1)).slopes

    def compute_tilted_losses(scores):
        return evaluate(scores) - (s * scores).sum(axis=1)

    search = minimize(
        lambda x: compute_tilted_losses(x.reshape(f.shape)).sum(), f.ravel(), jac="3-point", tol=1e-12
    )
    expected = compute_tilted_losses(f) - compute_tilted_losses(search.x.reshape(f.shape))
    assert_allclose(loss.compute_gaps(expansion, s - expansion.slopes), expected, rtol=1e-4, atol=1e-14)


@pytest.mark.parametrize("name", ["exponential", "logistic", "softmax"])
def test_the_gap_is_the_loss_at_zero_slopes_and_infinite_beyond(name):
    (loss, evaluate), f = LOSSES[name], draw_scores(name, 0)
    expansion = loss.expand(f)
    assert_allclose(loss.compute_gaps(expansion, -(1 - 1e-13) * expansion.slopes), evaluate(f), rtol=1e-9)
    assert np.isposinf(loss.compute_gaps(expansion, -1.01 * expansion.slopes)).all()


@pytest.mark.parametrize("name", ["logistic", "softmax"])
@pytest.mark.parametrize("size", [50, 1e4])
def test_large_scores_do_not_overflow(name, size):
    (loss, evaluate), f = LOSSES[name], size * draw_scores(name, 0)
    assert_allclose(loss.expand(f).losses, evaluate(f), rtol=1e-12, atol=1e-12)
    assert np.isfinite(loss.expand(f).slopes).all()


def test_a_linear_part_turns_the_likelihood_of_zeros_and_ones_into_a_logistic_loss():
    labels, f = np.array([0.0, 1, 1, 0]), draw_scores("logistic", 0)
    loss = LogisticLoss(WEIGHT).absorb_slope(-WEIGHT * labels, 4)
    assert_allclose(loss.expand(f).losses, WEIGHT * (np.logaddexp(0, f[:, 0]) - labels * f[:, 0]))
    assert LogisticLoss(WEIGHT).absorb_slope(-WEIGHT * labels / 2, 4) is None
    assert ExponentialLoss(WEIGHT).absorb_slope(-WEIGHT * labels, 4) is None


def test_a_linear_part_gives_the_softmax_classes():
    loss, slope = SoftmaxLoss(WEIGHT, class_count=3), -(WEIGHT[:, None] * np.eye(3)[CLASSES]).ravel()
    assert loss.absorb_slope(slope, 12).classes.tolist() == CLASSES.tolist()
    assert loss.absorb_slope(slope / 2, 12) is None


def evaluate_conjugate(term, s):
    """Return the conjugate of an entropy, from the fields of the loss that represents it."""
    conjugate = term.conjugate()
    (loss,) = conjugate.terms
    t = loss.scale * s + loss.shift
    values = (
        np.logaddexp(0, t)
        if isinstance(loss, LogisticLoss)
        else logsumexp(t.reshape(-1, loss.class_count), axis=1)
    )
    return conjugate.constant + np.sum(conjugate.slope * s) + np.sum(loss.weight * values)


@pytest.mark.parametrize("s", [-2.0, 0.3, 1.5])
@pytest.mark.parametrize(("lower", "upper"), [(0.0, 1.0), (-1.0, 2.5)])
@pytest.mark.parametrize(("first_scale", "second_scale"), [(1.0, 1.0), (0.5, 3.0)])
@pytest.mark.parametrize("order", [1, -1])
def test_the_conjugate_of_a_binary_entropy_is_the_supremum(s, lower, upper, first_scale, second_scale, order):
    branches = [
        (2 / first_scale, first_scale, -first_scale * lower),
        (2 / second_scale, -second_scale, second_scale * upper),
    ]
    term = TermSum(1, tuple(Entropy(*branch) for branch in branches[::order]), 0.4, 0.7)
    u = np.linspace(lower, upper, 20001)
    values = 0.7 + 0.4 * u + sum(w * xlogy(a * u + b, a * u + b) for w, a, b in branches)
    assert evaluate_conjugate(term, np.array([s])) == pytest.approx((s * u - values).max(), abs=1e-6)


@pytest.mark.parametrize(("scale", "shift", "total"), [(1.0, 0.0, 1.0), (0.5, 0.25, 2.0), (-2.0, 1.0, 0.0)])
def test_the_conjugate_of_a_categorical_entropy_is_the_supremum(scale, shift, total):
    s = np.array([0.5, -1, 0.2])
    term = TermSum(3, (Entropy(np.full(3, 1.5), scale, shift), GroupSum(3, total)))
    first, second = np.mgrid[0:1:600j, 0:1:600j].reshape(2, -1)
    simplex = np.column_stack([first, second, 1 - first - second])[first + second < 1 - 1e-9]
    t = simplex * (scale * total + 3 * shift)
    expected = ((t - shift) / scale @ s - 1.5 * xlogy(t, t).sum(axis=1)).max()
    assert evaluate_conjugate(term, s) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "terms",
    [
        (Entropy(),),
        (Entropy(), Entropy(1.0, 1.0, 1.0)),
        (Entropy(), Entropy(2.0, -1.0, 1.0)),
        (Entropy(), Entropy(1.0, -1.0, -1.0)),
        (Entropy(), Entropy(1.0, -1.0, 1.0), Piece.from_upper_limit(0.5)),
        (Entropy(), Entropy(1.0, -1.0, 1.0), Piece(-1.0, 1.0)),
    ],
    ids=["one branch", "same direction", "unequal weights", "empty domain", "tighter bound", "kink"],
)
def test_an_entropy_whose_conjugate_is_no_known_loss_is_unsupported(terms):
    with pytest.raises(UnsupportedProblemError):
        TermSum(1, terms).conjugate()
