"""Each plot draws the numbers that a hand derivation gives."""

import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from sklearn import svm as libsvm
from sklearn.datasets import make_blobs, make_moons
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import convexlearn as cl

# The optimum is f(x) = (x₁ + x₂)/2 − 2, with α = (¼, 0, ¼) and an objective of ¼.
THREE_POINTS, SIGNS = np.array([[3.0, 3], [4, 3], [1, 1]]), np.array([1, 1, -1])
# With ε = ½ the flattest line is x/2 + ½, and β = (−¼, 0, ¼).
LINE = np.array([[0.0], [1], [2]])
MOONS = make_moons(60, noise=0.3, random_state=0)
BLOBS = make_blobs(50, random_state=0)

plt.switch_backend("agg")


@pytest.fixture
def ax():
    return Figure().subfigures().subplots()


@pytest.fixture
def hard_margin_model():
    return cl.HardMarginSVC(kernel="linear").fit(THREE_POINTS, SIGNS)


def get_points_by_label(ax):
    """Return the data points of each legend entry."""
    return {
        label: np.asarray(artist.get_xydata() if hasattr(artist, "get_xydata") else artist.get_offsets())
        for artist, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }


def get_contours(ax):
    contour_sets = [
        contour_set
        for contour_set in ax.collections
        if isinstance(contour_set, ContourSet) and not contour_set.filled
    ]
    return [
        (h, path.vertices)
        for contour_set in contour_sets
        for h, path in zip(contour_set.levels, contour_set.get_paths(), strict=True)
    ]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize("container", [np.array, sp.csr_array, np.ndarray.tolist])
def test_boundary_and_margins_are_the_level_lines(ax, container):
    X = container(THREE_POINTS)
    assert cl.plot.boundary(cl.HardMarginSVC(kernel="linear").fit(X, SIGNS), X, SIGNS, ax=ax) is ax
    assert sorted(level for level, _ in get_contours(ax)) == [-1, 0, 1]
    for level, points in get_contours(ax):
        assert len(points)
        assert_close(points.sum(axis=1) / 2 - 2, level)
    assert_close(get_points_by_label(ax)["on the margin"], [[3, 3], [1, 1]])
    assert_close(get_points_by_label(ax)["-1"], [[1, 1]])


def test_roles_agree_with_libsvm_through_a_search_and_a_pipeline(ax):
    X, y = MOONS
    reference = make_pipeline(StandardScaler(), libsvm.SVC(tol=1e-9)).fit(X, y)[-1]
    at_bound = np.abs(reference.dual_coef_[0]) == 1
    search = GridSearchCV(make_pipeline(StandardScaler(), cl.SVC()), {"svc__C": [1]}, cv=2)
    cl.plot.boundary(search.fit(X, y), X, y, ax=ax)
    assert_close(get_points_by_label(ax)["at the bound"], X[np.sort(reference.support_[at_bound])])
    assert_close(get_points_by_label(ax)["on the margin"], X[np.sort(reference.support_[~at_bound])])


def test_several_classes_mark_every_support_vector_once(ax):
    cl.plot.boundary(cl.SVC(kernel="linear").fit(*BLOBS), *BLOBS, ax=ax)
    marked = np.vstack([get_points_by_label(ax)["at the bound"], get_points_by_label(ax)["on the margin"]])
    reference = libsvm.SVC(kernel="linear", tol=1e-9).fit(*BLOBS)
    assert sorted(marked.tolist()) == sorted(reference.support_vectors_.tolist())
    assert len(get_contours(ax)) == 3


@pytest.mark.parametrize("pair", [(1, 2), (2, 1)])
def test_a_pair_is_drawn_as_its_own_problem(ax, pair):
    X, y = BLOBS
    model = cl.SVC(kernel="linear").fit(X, y)
    cl.plot.boundary(model, X, y, pair=pair, ax=ax)
    binary_model = cl.SVC(kernel="linear").fit(X[y > 0], y[y > 0])
    for level, points in get_contours(ax):
        assert_close(binary_model.decision_function(points), level)
    assert "0" not in get_points_by_label(ax)
    assert model.decision_function_shape == "ovr"


@pytest.mark.parametrize("model", [cl.LogisticRegression(), cl.Perceptron(), cl.OneClassSVM()], ids=repr)
def test_only_a_two_class_svm_has_margins(ax, model):
    X, y = MOONS[0], None if isinstance(model, cl.OneClassSVM) else MOONS[1]
    cl.plot.boundary(model.fit(X, y), X, y, ax=ax)
    assert [level for level, _ in get_contours(ax)] == [0]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_labels_and_column_names_are_escaped(ax, frame):
    # Typesetting any of these would raise.
    X, y = frame({"$a^^$": THREE_POINTS[:, 0], "_b": THREE_POINTS[:, 1]}), ["_up", "_up", r"$\no$"]
    cl.plot.boundary(cl.SVC(kernel="linear").fit(X, y), X, y, ax=ax)
    path_ax = ax.figure.add_subplot()
    cl.plot.path(cl.path(cl.SVC(kernel="linear"), X, y, C=[1, 2]), ax=path_ax)
    ax.figure.figure.draw_without_rendering()
    assert (ax.get_xlabel(), ax.get_ylabel().strip()) == (r"\$a^^\$", "_b")
    assert {r"\$\no\$", "_up"} <= {text.get_text().strip() for text in ax.get_legend().texts}
    assert {r"\$a^^\$", "_b"} == {text.get_text().strip() for text in path_ax.get_legend().texts}


def test_tube_matches_the_analytic_solution(ax):
    y = pd.Series([0.0, 1, 2], name="height")
    cl.plot.tube(cl.HardTubeSVR(kernel="linear", epsilon=0.5).fit(LINE, y), LINE, y, ax=ax)
    x, f = get_points_by_label(ax)["f(x)"].T
    assert_close(f, x / 2 + 0.5)
    x, edge = ax.collections[1].get_paths()[0].vertices.T
    assert_close(np.abs(edge - x / 2 - 0.5), 0.5)
    assert_close(get_points_by_label(ax)["on the margin"], [[0, 0], [2, 2]])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "height")


def test_slackness_of_three_points(ax, hard_margin_model):
    points = get_points_by_label(cl.plot.slackness(hard_margin_model, THREE_POINTS, SIGNS, ax=ax))
    assert_close(points["on the margin (2)"], [[1, 0.25], [1, 0.25]])
    assert_close(points["not a support vector (1)"], [[1.5, 0]])


def test_slackness_with_a_kernel_on_strings(ax):
    X, y = ["a", "aaa", "aaaa"], [0, 1, 1]  # f = length - 2
    model = cl.HardMarginSVC(kernel=lambda A, B: np.outer([*map(len, A)], [*map(len, B)])).fit(X, y)
    points = get_points_by_label(cl.plot.slackness(model, X, y, ax=ax))
    assert_close(points["on the margin (2)"], [[1, 0.5], [1, 0.5]])
    with pytest.raises(ValueError, match="training data"):
        cl.plot.slackness(model, X[::-1], y, ax=ax)


def test_slackness_of_a_tube(ax):
    model = cl.HardTubeSVR(kernel="linear", epsilon=0.5).fit(LINE, [0, 1, 2])
    points = get_points_by_label(cl.plot.slackness(model, LINE, [0, 1, 2], ax=ax))
    assert_close(points["on the margin (2)"], [[-0.5, -0.25], [0.5, 0.25]])


def test_weighted_rows_of_every_pair_lie_on_one_step(ax):
    weight = np.arange(50) % 3
    cl.plot.slackness(cl.SVC(C=2).fit(*BLOBS, weight), *BLOBS, weight, ax=ax)
    margin, alpha = np.vstack(list(get_points_by_label(ax).values())).T
    assert len(margin) == 2 * np.count_nonzero(weight)
    assert_close(alpha * np.maximum(margin - 1, 0), 0)
    assert_close((2 - alpha) * np.maximum(1 - margin, 0), 0)


@pytest.mark.parametrize(
    "model",
    [
        cl.SVC(),
        cl.SVC(kernel="linear", solver="CLARABEL"),
        cl.SVR(solver="interior_point"),
        cl.LogisticRegression(),
        cl.LogisticRegression(solver="gradient_descent"),
    ],
    ids=repr,
)
def test_objectives_bracket_the_optimum_and_converge(ax, model):
    optimum = model.primal(*MOONS).solve(solver="CLARABEL")
    curves = get_points_by_label(cl.plot.objectives(model, *MOONS, ax=ax))
    primal, dual = curves["primal"][:, 1] / optimum, curves["dual"][:, 1] / optimum
    assert (dual < 1 + 1e-7).all()
    assert (primal > 1 - 1e-7).all()
    assert primal[-1] - dual[-1] < 1.1e-6 < primal[0] - dual[0]
    assert not hasattr(model, "kkt_")


@pytest.mark.parametrize("model", [cl.HardMarginSVC(gamma=30), cl.RobustSVC(kernel="linear")], ids=repr)
def test_an_infeasible_iterate_is_not_drawn_as_a_bound(ax, model):
    optimum = model.primal(*MOONS).solve(solver="CLARABEL")
    curves = get_points_by_label(cl.plot.objectives(model, *MOONS, ax=ax))
    assert np.nanmin(curves["primal"][:, 1]) == pytest.approx(optimum, rel=1e-5)
    assert np.nanmax(curves["dual"][:, 1]) == pytest.approx(optimum, rel=1e-5)


def test_gap_of_gradient_descent_by_hand(ax):
    # Each step multiplies w − 1 by ½, and the objective (w − 1)² + 1 has the minimum 1.
    model = cl.LinearRegression(solver="gradient_descent", learning_rate=0.5)
    model.fit([[-1], [-1], [1], [1]], [-2, 0, 0, 2], [0.5] * 4)
    steps, gaps = get_points_by_label(cl.plot.gap(model, label="descent", ax=ax))["descent"].T
    np.testing.assert_allclose(gaps, 1 / (1 + 4**steps), rtol=1e-6)
    assert ax.get_yscale() == "log"


@pytest.mark.parametrize(
    ("show", "expected"), [("auto", [0.5, 1]), ("margin", [4, 2]), ("objective", [0.375, 0.5])]
)
def test_path_is_drawn_in_the_order_of_c(ax, show, expected):
    cl.plot.path(cl.path(cl.SVC(kernel="linear"), [[-1], [1]], [0, 1], C=[1, 0.25]), show=show, ax=ax)
    assert_close(ax.lines[0].get_xydata().T, [[0.25, 1], expected])


def test_path_counts_roles_under_a_kernel(ax):
    counts = get_points_by_label(cl.plot.path(cl.path(cl.SVC(), [[-1], [1]], [0, 1], C=[0.25, 100]), ax=ax))
    assert (counts["at the bound"][:, 1].tolist(), counts["on the margin"][:, 1].tolist()) == ([2, 0], [0, 2])


def test_path_names_the_largest_coefficients(ax):
    x = np.arange(1.0, 10)  # w is a multiple of x.
    lines = get_points_by_label(
        cl.plot.path(cl.path(cl.LogisticRegression(), [-x, x], [0, 1], C=[1, 2]), ax=ax)
    )
    assert list(lines) == [*(f"column {k}" for k in range(8, 1, -1)), "2 more"]


def test_structural_risk_draws_the_vc_bound(ax):
    X = np.linspace(-2, 2, 200)[:, None]
    y, models = abs(X[:, 0]) > 1, [cl.SVC(kernel="poly", degree=q, coef0=1, C=1e4) for q in (1, 2, 3)]
    selection = cl.theory.structural_risk_minimisation(models, X, y)
    curves, h = get_points_by_label(cl.plot.structural_risk(selection, X, ~y, ax=ax)), np.array([2, 3, 4])
    assert_close(curves["bound"][1:, 1], np.sqrt((h * (np.log(400 / h) + 1) + np.log(80)) / 200)[1:])
    assert_close(curves["held-out risk"][1:, 1], 1)
    assert curves["chosen"][0, 0] == 1
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2", "3", "4"]


@pytest.mark.parametrize("solvers", [["auto", "$no^^such$"], ["$no^^such$"]])
def test_comparison_gives_a_failure_no_point(ax, hard_margin_model, solvers):
    table = cl.compare(hard_margin_model, THREE_POINTS, SIGNS, forms="dual", solvers=solvers)
    cl.plot.comparison(table, ax=ax).figure.figure.draw_without_rendering()
    assert [line.get_xdata()[0] for line in ax.lines] == table["time"][:-1].tolist()
    assert [(text.get_text(), text.get_position()[1]) for text in ax.texts] == [
        ("not certified", len(table) - 1)
    ]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda svm: cl.plot.boundary(cl.SVC().fit(np.eye(3), SIGNS), np.eye(3), SIGNS),
            ValueError,
            "two col",
        ),
        (lambda svm: cl.plot.boundary(cl.SVC(), THREE_POINTS, SIGNS), NotFittedError, "not fitted"),
        (lambda svm: cl.plot.boundary(cl.SVR(), THREE_POINTS, SIGNS), ValueError, "plot.tube"),
        (lambda svm: cl.plot.boundary(svm, THREE_POINTS), ValueError, "targets"),
        (lambda svm: cl.plot.boundary(svm, THREE_POINTS, [1, 1, 0]), ValueError, "not among"),
        (lambda svm: cl.plot.boundary(svm, THREE_POINTS, SIGNS, pair=(1, 1)), ValueError, "two different"),
        (lambda svm: cl.plot.boundary(svm, THREE_POINTS[::-1], SIGNS[::-1]), ValueError, "roles=False"),
        (lambda svm: cl.plot.slackness(svm, THREE_POINTS[1:], SIGNS[1:]), ValueError, "training data"),
        (lambda svm: cl.plot.slackness(libsvm.SVC().fit(*MOONS), *MOONS), ValueError, "kernel machines"),
        (lambda svm: cl.plot.tube(svm, THREE_POINTS, SIGNS), ValueError, "plot.boundary"),
        (
            lambda svm: cl.plot.tube(cl.SVR().fit(THREE_POINTS, SIGNS), THREE_POINTS, SIGNS),
            ValueError,
            "one column",
        ),
        (lambda svm: cl.plot.objectives(svm), ValueError, "training data"),
        (lambda svm: cl.plot.gap(libsvm.SVC(), *MOONS), TypeError, "convexlearn estimator"),
        (lambda svm: cl.plot.path(svm), TypeError, "convexlearn.path"),
        (lambda svm: cl.plot.path(cl.path(cl.SVC(), THREE_POINTS, SIGNS, [np.inf])), ValueError, "finite"),
        (lambda svm: cl.plot.path(cl.path(cl.SVC(), *MOONS, [1]), show="coefficients"), ValueError, "show"),
        (lambda svm: cl.plot.structural_risk(svm), TypeError, "structural_risk_minimisation"),
        (lambda svm: cl.plot.comparison(svm), TypeError, "compare"),
    ],
)
def test_invalid_input_raises_before_opening_a_figure(hard_margin_model, call, error, message):
    figure_numbers = plt.get_fignums()
    with pytest.raises(error, match=message):
        call(hard_margin_model)
    assert plt.get_fignums() == figure_numbers


def test_new_rows_can_be_drawn_without_roles_on_a_new_figure(hard_margin_model):
    ax = cl.plot.boundary(hard_margin_model, THREE_POINTS + 1, SIGNS, roles=False, legend=False)
    plt.close(ax.figure)
    assert list(get_points_by_label(ax)) == ["-1", "1", "boundary", "margins"]
    assert ax.get_legend() is None


@pytest.mark.slow
def test_without_matplotlib_the_package_imports_and_a_plot_names_the_extra():
    code = (
        "import sys; sys.modules['matplotlib'] = None; import convexlearn as cl; "
        "cl.plot.gap(cl.LinearRegression(), [[0], [1]], [0, 1])"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=100)
    assert 'pip install "convexlearn[plot]"' in result.stderr
