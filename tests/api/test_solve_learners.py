"""`cl.solve` on a learner's `primal()` and `dual()` takes the path of `fit`, and `fit` canonicalizes once."""

import numpy as np
import pytest
from cvxpy.lin_ops.lin_utils import get_id
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from textbook import ALL_LEARNERS, LINEAR_LEARNERS, build_model, make_rows

import convexlearn as cl

LEARNERS = [learner for learner in ALL_LEARNERS if learner is not cl.RobustSVC]
UNCONSTRAINED_LEARNERS = (cl.NuSVC, cl.NuSVR, cl.OneClassSVM)
CONSTRAINTS = ["none", "bound", "box", "equality", "scores"]
CASES = [
    pytest.param(learner, kernel, constraint, id=f"{learner.__name__}-{kernel}-{constraint}")
    for learner in LEARNERS
    for kernel in (["linear"] if learner in LINEAR_LEARNERS else ["linear", "rbf"])
    for constraint in (["none"] if learner in UNCONSTRAINED_LEARNERS else CONSTRAINTS)
    if kernel == "linear" or constraint in ("none", "scores")
]


def build_active_constraint(name, model, X):
    """Return a linear constraint that the fitted `model` violates slightly, so that a hard learner stays feasible."""
    if name == "scores":
        limit = getattr(model, "decision_function", model.predict)(X)[:5].sum() - 0.02
        return lambda v: np.ones(5) @ v.scores[:5] <= limit
    w = np.ravel(model.coef_)
    return {
        "bound": lambda v: v.w[2] >= w[2] + 0.005,
        "box": cl.constraints.Bounds(w - 1, w + np.array([-0.005, 1, 1])),
        "equality": lambda v: np.ones(3) @ v.w == w.sum() + 0.005,
    }[name]


@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize(("learner", "kernel", "constraint"), CASES)
def test_solve_runs_our_solvers_and_agrees_with_fit(learner, kernel, constraint, form):
    X, y = make_rows(learner)
    model = build_model(learner, kernel).fit(X, y)
    if constraint != "none":
        model.set_params(constraints={"added": build_active_constraint(constraint, model, X)}).fit(X, y)
        assert np.abs(model.shadow_prices_["added"]).max() > 0
    problem = getattr(clone(model), form)(X, y)
    result = cl.solve(problem)
    assert (result.reason, result.solver.islower(), result.kkt.ok) == ("", True, True)
    assert result.value == pytest.approx(model.kkt_.primal_objective, rel=1e-6)
    assert problem.objective.value == pytest.approx(result.value, rel=1e-6)
    variables = {variable.name(): variable.value for variable in problem.variables()}
    if form == "primal" and kernel == "linear":
        scale = model.rho_[0] if learner is cl.NuSVC else 1.0  # NuSVC reports w / rho.
        assert_allclose(variables["w"], scale * np.ravel(model.coef_), atol=1e-5)
    if form == "dual" and constraint == "none":
        for name, expected in getattr(model, "multipliers_", {}).items():
            if name in variables:
                assert_allclose(variables[name], expected, atol=1e-5)
    assert getattr(model, form)(X, y).solve("CLARABEL") == pytest.approx(result.value, rel=1e-6)


@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize(
    "parameters",
    [{}, {"penalty": "l1"}, {"penalty": "elasticnet", "l1_ratio": 0.5}],
    ids=["l2", "l1", "elasticnet"],
)
@pytest.mark.parametrize(
    ("learner", "class_count"), [(cl.SVC, 2), (cl.LogisticRegression, 2), (cl.LogisticRegression, 3)]
)
def test_named_penalties_and_softmax_run_our_solvers(learner, class_count, parameters, form):
    X, y = make_classes(class_count)
    model = build_model(learner, "linear", **parameters).fit(X, y)
    result = cl.solve(getattr(model, form)(X, y))
    assert result.reason == ""
    assert result.value == pytest.approx(model.kkt_.primal_objective, rel=1e-6)


def make_classes(class_count):
    y = np.arange(60) % class_count
    return np.random.default_rng(0).normal(size=(60, 6)) + np.eye(6)[y], y


def count_cvxpy_objects(run):
    """Return the number of ids that CVXPY allocates in a second call of `run`, once templates are cached."""
    run()
    first_id = get_id()
    run()
    return get_id() - first_id - 1


def test_the_id_counter_detects_a_new_problem():
    X, y = make_classes(2)
    assert count_cvxpy_objects(lambda: cl.SVC().dual(X, y)) > 0


@pytest.mark.parametrize(
    "model",
    [
        cl.SVC(),
        cl.SVC(kernel="linear"),
        cl.SVC(loss="squared_hinge"),
        cl.HardMarginSVC(),
        cl.LSSVC(),
        cl.NuSVC(),
    ],
    ids=repr,
)
def test_a_multiclass_fit_builds_no_problem_per_pair(model):
    counts = [count_cvxpy_objects(lambda k=k: clone(model).fit(*make_classes(k))) for k in (3, 5)]
    assert counts[0] == counts[1]


MODELS_WITH_C = [
    cl.SVC(),
    cl.SVC(kernel="linear"),
    cl.SVR(),
    cl.LSSVC(),
    cl.LSSVR(),
    cl.NuSVR(),
]


@pytest.mark.parametrize("model", MODELS_WITH_C, ids=repr)
def test_a_path_builds_no_problem_per_value_of_c(model):
    X, y = make_classes(2)
    counts = [count_cvxpy_objects(lambda C=C: cl.path(model, X, y, C=C)) for C in ([1], [0.5, 1, 2, 4])]
    assert counts[0] == counts[1]


@pytest.mark.parametrize("model", [*MODELS_WITH_C, cl.LogisticRegression()], ids=repr)
def test_a_search_builds_no_problem_per_fold_or_value_of_c(model):
    X, y = make_classes(3 if is_classifier(model) else 5)
    searches = [cl.PathSearchCV(model, {"C": C}, cv=cv) for C, cv in [([1], 2), ([0.5, 1, 2], 3)]]
    counts = [count_cvxpy_objects(lambda search=search: search.fit(X, y)) for search in searches]
    assert counts[0] == counts[1]
