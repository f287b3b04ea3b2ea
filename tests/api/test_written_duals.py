"""Each hand-written dual is the same problem as the dual that `cl.dualize` derives from its primal."""

import cvxpy as cp
import numpy as np
import pytest

import convexlearn as cl

RNG = np.random.default_rng(3)
X = RNG.normal(size=(8, 2))
TARGETS = {
    "binary": np.array([0, 1] * 4),
    "multiclass": np.arange(8) % 3,
    "real": RNG.normal(size=8),
    None: None,
}
WEIGHTS = RNG.uniform(0.8, 2, 8)
ROBUST = {"kernel": "linear", "radius": 0.1}

FORMULATIONS = {
    "soft margin": (cl.SVC(C=2), "binary"),
    "squared hinge": (cl.SVC(C=2, loss="squared_hinge"), "binary"),
    "hard margin": (cl.HardMarginSVC(), "binary"),
    "soft tube": (cl.SVR(C=2), "real"),
    "hard tube": (cl.HardTubeSVR(), "real"),
    "nu margin": (cl.NuSVC(nu=0.3), "binary"),
    "nu tube": (cl.NuSVR(nu=0.3), "real"),
    "one class": (cl.OneClassSVM(nu=0.3), None),
    "least-squares SVM": (cl.LSSVR(C=2), "real"),
    "least squares": (cl.LinearRegression(), "real"),
    "perceptron": (cl.Perceptron(), "binary"),
    "logistic": (cl.LogisticRegression(C=2), "binary"),
    "unpenalized logistic": (cl.LogisticRegression(penalty=None), "binary"),
    "softmax": (cl.LogisticRegression(C=2), "multiclass"),
    "unpenalized softmax": (cl.LogisticRegression(penalty=None), "multiclass"),
    "robust ball": (cl.RobustSVC(**ROBUST), "binary"),
    "robust box": (cl.RobustSVC(**ROBUST, uncertainty="box", error_bars=[1, 2]), "binary"),
    "robust ellipsoid": (cl.RobustSVC(**ROBUST, uncertainty="ellipsoid", error_bars=[1, 2]), "binary"),
}


def list_variables(problem):
    return sorted(problem.variables(), key=lambda variable: variable.id)


def project_point(problem, point):
    """Return the nearest point that satisfies the constraints and lies in the domain of the objective."""
    variables = list_variables(problem)
    distance = sum(
        cp.sum_squares(variable - entries) for variable, entries in zip(variables, point, strict=True)
    )
    projection = cp.Problem(cp.Minimize(distance), problem.constraints + problem.objective.expr.domain)
    projection.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    return np.concatenate([np.ravel(variable.value) for variable in variables])


def evaluate_objective(problem, point):
    for variable, entries in zip(list_variables(problem), point, strict=True):
        variable.value = entries
    return problem.objective.value


@pytest.mark.parametrize("name", FORMULATIONS)
def test_written_and_derived_duals_are_the_same_problem(name):
    model, task = FORMULATIONS[name]
    written, derived = (
        model.dual(X, TARGETS[task], WEIGHTS),
        cl.dualize(model.primal(X, TARGETS[task], WEIGHTS)),
    )
    # model.dual derives a dual if none is written, and only a derived dual has a way back.
    with pytest.raises(TypeError, match="dualize returned"):
        cl.recover_primal(written)
    shapes = [variable.shape for variable in list_variables(written)]
    assert [variable.shape for variable in list_variables(derived)] == shapes
    assert type(derived.objective) is type(written.objective)

    rng = np.random.default_rng(0)
    for spread in (0.3, 1, 3, 10):
        inside_domain = [rng.uniform(0.05, 0.75, shape) for shape in shapes]
        expected = evaluate_objective(written, inside_domain)
        assert evaluate_objective(derived, inside_domain) == pytest.approx(expected, rel=1e-12)
        # A closed convex set is determined by its projection operator.
        point = [spread * rng.normal(size=shape) for shape in shapes]
        np.testing.assert_allclose(project_point(derived, point), project_point(written, point), atol=1e-3)
