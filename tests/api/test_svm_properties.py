"""Properties of every learner on random data. Entries lie on a grid, so ties and duplicate rows are common."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference_problems import (
    HARD_LEARNERS,
    assert_matches_reference,
    compute_minimum_violation,
    solve_reference,
)
from sklearn.base import clone, is_classifier
from textbook import (
    ALL_LEARNERS,
    LEARNERS,
    LINEAR_LEARNERS,
    assert_kkt,
    build_model,
    compute_gram,
    compute_scores,
    sample_cases,
)

import convexlearn as cl

PARAMETER_VALUES = {
    "C": [1.0, 0.01, 100.0],
    "epsilon": [0.5, 0.0, 1.0],
    "nu": [0.5, 0.2, 0.9],
    "radius": [0.1, 0.6],
}

pytestmark = pytest.mark.parametrize("learner", sample_cases(ALL_LEARNERS, 5))
few_examples = settings(max_examples=8)


def draw_problem(data, learner, kernels=("linear", "poly", "rbf", "sigmoid")):
    """Return an unfitted model with its X and y."""
    model = build_model(
        learner, "linear" if learner in LINEAR_LEARNERS else data.draw(st.sampled_from(kernels))
    )
    for name, values in PARAMETER_VALUES.items():
        if hasattr(model, name):
            setattr(model, name, data.draw(st.sampled_from(values), label=name))
    rng = np.random.default_rng(data.draw(st.integers(0, 2**16), label="seed"))
    n, d = data.draw(st.integers(2, 25), label="n"), data.draw(st.integers(1, 5), label="d")
    grid = data.draw(st.sampled_from([1, 4, 64]), label="grid")
    X, y = np.round(rng.normal(size=(n, d)) * grid) / grid, np.round(rng.normal(size=n) * grid) / grid
    if is_classifier(model):
        y = np.concatenate([[1.0, -1.0], np.where(y[2:] > 0, 1.0, -1.0)])
    if learner in HARD_LEARNERS:
        # With eigenvalues in this range, float64 cannot compute the reference values.
        eigenvalues = np.linalg.eigvalsh(compute_gram(model, X))
        assume(not ((eigenvalues > 1e-14) & (eigenvalues < 1e-5)).any())
    return model, X, y


def assert_error_is_justified(error, model, X, y):
    """Confirm independently that the problem has no solution, or only w = 0."""
    if isinstance(model, HARD_LEARNERS):
        assert isinstance(error, cl.InfeasibleError)
        assert compute_minimum_violation(model, X, y) > 1e-6
    elif isinstance(model, cl.NuSVC) and model.nu > 2 * min((y > 0).mean(), (y < 0).mean()):
        assert isinstance(error, cl.InfeasibleError)
    elif isinstance(model, cl.NuSVC | cl.OneClassSVM) and not isinstance(error, cl.InfeasibleError):
        # The optimal value is -|w|^2 / 2.
        assert solve_reference(model, X, y)[0] == pytest.approx(0, abs=1e-7)
    else:
        raise error


def draw_fitted_model(data, learner, **options):
    """Return a fitted model with its X and y. Skip an example only if it is confirmed to have no solution."""
    model, X, y = draw_problem(data, learner, **options)
    try:
        return model.fit(X, y), X, y
    except (ValueError, cl.NotCertifiedError) as error:
        assert_error_is_justified(error, model, X, y)
        assume(False)


def assert_close(actual, expected):
    assert_allclose(actual, expected, atol=1e-6, rtol=1e-6)


@settings(max_examples=15)
@given(st.data())
def test_fit_reaches_the_reference_optimum(learner, data):
    model, X, y = draw_fitted_model(data, learner)
    assert_matches_reference(model, X, y)
    if learner in LEARNERS:
        assert_kkt(model, X, y, tol=1e-6)


@few_examples
@given(st.data(), st.sampled_from(["primal", "dual"]))
def test_solvers_agree(learner, data, form):
    model, X, y = draw_fitted_model(data, learner)
    is_conic = learner in (cl.RobustSVC, cl.LogisticRegression)
    solver = data.draw(st.sampled_from(["CLARABEL", "SCS", "auto"] + ["OSQP"] * (not is_conic)))
    other = clone(model).set_params(form=form, solver=solver).fit(X, y)
    assert_matches_reference(other, X, y)
    if learner not in (*LINEAR_LEARNERS, cl.RobustSVC):
        assert_close(compute_scores(other, X), compute_scores(model, X))
        assert_close(other.intercept_interval_, model.intercept_interval_)


@few_examples
@given(st.data())
def test_row_order_does_not_matter(learner, data):
    model, X, y = draw_fitted_model(data, learner)
    order = np.random.default_rng(0).permutation(len(y))
    assert_close(compute_scores(clone(model).fit(X[order], y[order]), X), compute_scores(model, X))


@pytest.mark.slow
@few_examples
@given(st.data())
def test_negating_the_targets_negates_the_scores(learner, data):
    model, X, y = draw_fitted_model(data, learner)
    sign = 1 if learner is cl.OneClassSVM else -1  # It has no targets.
    assert_close(compute_scores(clone(model).fit(X, -y), X), sign * compute_scores(model, X))


@pytest.mark.slow
@few_examples
@given(st.data(), st.sampled_from([3.0, -2020.0, 2.0**30]))
def test_translation_does_not_matter(learner, data, shift):
    # A linear OneClassSVM separates the rows from the origin, so it is not translation invariant.
    kernels = ("rbf",) if learner is cl.OneClassSVM else ("linear", "rbf")
    model, X, y = draw_fitted_model(data, learner, kernels=kernels)
    assert_close(compute_scores(clone(model).fit(X + shift, y), X + shift), compute_scores(model, X))


@few_examples
@given(st.data(), st.booleans())
def test_integer_sample_weight_equals_repeated_rows(learner, data, is_balanced):
    options = {"kernels": ("linear",)} if learner in HARD_LEARNERS else {}
    model, X, y = draw_fitted_model(data, learner, **options)
    if hasattr(model, "gamma"):
        model.set_params(gamma="scale")
    if hasattr(model, "class_weight") and is_balanced:
        model.set_params(class_weight="balanced")
    weight = np.concatenate([[1, 2], np.random.default_rng(0).integers(4, size=len(y) - 2)])
    try:
        expected = compute_scores(clone(model).fit(np.repeat(X, weight, axis=0), np.repeat(y, weight)), X)
    except (ValueError, cl.NotCertifiedError) as error:
        # The weights change the range of nu that has a solution.
        assert learner in (cl.NuSVC, cl.OneClassSVM)
        with pytest.raises(type(error)):
            model.fit(X, y, weight)
    else:
        assert_close(compute_scores(model.fit(X, y, weight), X), expected)
