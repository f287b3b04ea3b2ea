"""`cl.show`, against formulas written by hand."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import convexlearn as cl
from convexlearn import show

X = np.array([[3.0, 3], [4, 3], [1, 1]])
K, Phi = cl.Gram(X), cl.Gram(X, "linear").features
LABELS, TARGETS, ONE_HOT = np.array([1, 1, -1]), np.array([2.5, 7, 1]), np.eye(2)[[0, 0, 1]]
y, C = cp.Constant(np.array([1, -1, 1]), name="y"), cp.Constant(np.ones(3), name="C")
epsilon = cp.Constant(0.1, name="epsilon")
alpha, star, xi = (cp.Variable(3, name=name) for name in ("alpha", "alpha_star", "xi"))
w, b, W = cp.Variable(2, name="w"), cp.Variable(name="b"), cp.Variable((3, 2), name="W")
f = Phi @ w + b

EXPRESSIONS = {
    "εΣ(α + α*)": epsilon * cp.sum(alpha + star),
    "(α − α*)ᵀK(α − α*)": cp.quad_form(alpha - star, K),
    "½Σ(α²/C)": cp.sum(cp.square(alpha) / C) / 2,
    "½Cᵀξ²": 0.5 * (C @ cp.square(xi)),
    "‖w‖₁ + ‖Φᵀ(y∘α)‖∞": cp.norm1(w) + cp.norm_inf(Phi.T @ cp.multiply(y, alpha)),
    "max(0, ‖Φᵀα‖ − Cᵀα)²": cp.square(cp.pos(cp.norm(alpha @ Phi) - C @ alpha)),
    "Cᵀlog(1 + exp(−y∘(Φw + b)))": C @ cp.logistic(-cp.multiply(y, f)),
    "−Σ(α∘log(α))": cp.sum(cp.entr(alpha)),
    "Σ((C − α)∘log((C − α)/C))": cp.sum(cp.rel_entr(C - alpha, C)),
    "log(Σexp(w))": cp.log_sum_exp(w),
    "Σᵢ log(Σⱼ exp(Wᵢⱼ))": cp.sum(cp.log_sum_exp(W, axis=1)),
    "‖(Σᵢ Wᵢⱼ)ⱼ‖ + ‖W‖_F²": cp.norm(cp.sum(W, axis=0)) + cp.sum_squares(W),
    "|w₀| + ΣW₁:₃,₁": cp.abs(w[0]) + cp.sum(W[1:, -1]),
    "‖[w, b]‖₃": cp.norm(cp.hstack([w, b]), 3),
    "αᵀKξ": alpha @ K @ xi,
    "huber(b, 2)": cp.huber(b, 2),
    "b − (w₀ − 1)": b - (w[0] - 1),
    "(−b)³ − b²": cp.power(-b, 3) - cp.square(b),
    "b + 3w₁": b - w[1] * -3,
    "Σα": np.ones(3) @ alpha,
    "Σᵢⱼ aᵢWᵢⱼ": cp.sum(cp.multiply(np.arange(3.0)[:, None], W)),
    "indicator(b ≥ 0)": cp.transforms.indicator([b >= 0]),
    "6b": 2 * (3 * b),
    "(Σα)²": cp.square(cp.sum(alpha)),
    "(b + 1)/(3ε)": (b + 1) / (3 * epsilon),
    "1e-08·b⁻¹ + √b": 1e-8 * cp.inv_pos(b) + cp.sqrt(b),
    "Σα + Σξ": 1 * cp.sum(alpha / 1) - cp.sum(-xi),
    "Σ(α + ξ)": cp.sum(-(-alpha - xi)),
    "b + 3": b + 1 + 2,
    "(1/21)Σα": cp.mean(alpha) / 7,
    "diag(K)ᵀα": cp.diag(K) @ alpha,
    "αᵀ(½K₁ + 3K₂)α": cp.quad_form(alpha, K / 2 + 3 * cl.Gram(X, "poly")),
    "αᵀ(K + 2I)α": cp.quad_form(alpha, K + 2 * np.eye(3)),
    "αᵀ((yyᵀ)∘K)α + yᵀα": cp.quad_form(alpha, cp.multiply(np.outer(LABELS, LABELS), K)) + LABELS @ alpha,
    "√(αᵀKα)": cp.norm(K.features.T @ alpha),
    "tr(WᵀKW)": cp.quad_form(W[:, 0], K) + cp.quad_form(W[:, 1], K),
    "W[:, 0]ᵀKW[:, 0] + W[:, 0]ᵀKW[:, 0]": cp.quad_form(W[:, 0], K) + cp.quad_form(W[:, 0], K),
    "3b + bΣy": cp.sum(cp.promote(b, (3,))) + y @ cp.promote(b, (3,)),
    "Σᵢ |αᵢ₊₁ − αᵢ|": cp.tv(alpha),
    "Σⱼ maxᵢ Wᵢⱼ": cp.sum(cp.max(W, axis=0)),
    "Σᵢ W[i, Iᵢ]": cp.sum(W[np.arange(3), [1, 0, 1]]),
    "Σᵢⱼ(Wᵢⱼ − Σₖ Wᵢₖ)²": cp.sum_squares(W - cp.sum(W, axis=1, keepdims=True)),
    "Σᵢⱼ YᵢⱼWᵢⱼ + Σᵢⱼ(1 − Yᵢⱼ)Wᵢⱼ": cp.sum(cp.multiply(ONE_HOT, W)) + cp.sum(cp.multiply(1 - ONE_HOT, W)),
    "‖Xw − y‖²": cp.sum_squares(X @ w - TARGETS),
    "aᵀ(y − Xw)²": np.array([1, 2, 3]) @ cp.square(TARGETS - X @ w),
    "‖Xᵀ(y∘α)‖": cp.norm(X.T @ cp.multiply(LABELS, alpha)),
    "b² + |b|": cp.sum_squares(b) + cp.norm(b),
    "Σα[::−1]": cp.sum(alpha[::-1]),
    "Σᵢ Wᵢ,₁": cp.sum(cp.max(W[:, 1:], axis=1)),
    "Σⱼ ‖(αⱼ, 2ξⱼ)‖": cp.sum(cp.norm(cp.vstack([alpha, 2 * xi]), axis=0)),
    "ε·cost": epsilon * cp.Variable(name="cost"),
}
CONSTRAINTS = {
    "y − (Φw + b) ≤ ε + ξ": y - f <= epsilon + xi,
    "y − (Φw + b) ≥ −ε − ξ": y - f >= -epsilon - xi,
    "y∘(Φw) ≥ 1 − ξ": cp.multiply(y, Phi @ w) >= 1 - xi,
    "y∘(Φw + b) − ‖w‖C ≥ 1": cp.multiply(y, f) - C * cp.norm(w) >= 1,
    "y = Φw + b + ξ": y == f + xi,
    "‖w‖ ≤ b": cp.SOC(b, w),
    "‖W[i, :]‖ ≤ ξᵢ  ∀i": cp.SOC(xi, W, axis=1),
    "ΦᵀW ⪰ 0": Phi.T @ W >> 0,
    "ExpCone(α, α*, ξ)": cp.ExpCone(alpha, star, xi),
    "Σⱼ Wᵢⱼ = 1  ∀i": cp.sum(W, axis=1) == 1,
    "Wᵢⱼ ≤ ξᵢ  ∀i, j": xi[:, None] >= W,
    "αᵢ₊₁ − αᵢ ≥ 0  ∀i": cp.diff(alpha) >= 0,
    "α ≥ 1": -alpha <= -1,
    "α ≤ 1/3": alpha <= 1 / 3,
    "α_I ≥ 0": alpha[[0, 2]] >= 0,
}


def format_lines(objective, *constraints):
    return [
        line[12:] for line in str(show(cp.Problem(cp.Minimize(objective), list(constraints)))).split("\n")
    ]


def test_the_soft_margin_dual():
    objective = cp.Maximize(cp.sum(alpha) - cp.quad_form(cp.multiply(y, alpha), K) / 2)
    view = show(cp.Problem(objective, [(alpha >= 0).set_label("lower"), alpha <= C, y @ alpha == 0]))
    assert repr(pickle.loads(pickle.dumps(view))).splitlines() == [
        "maximise    Σα − ½ (y∘α)ᵀK(y∘α)",
        "subject to  α ≥ 0   (lower)",
        "            α ≤ C",
        "            yᵀα = 0",
        "variables   α ∈ ℝ³",
        "data        y ∈ ℝ³, K ∈ ℝ³ˣ³, C = (1, …, 1) ∈ ℝ³",
    ]
    assert r"& \text{subject to} && {\alpha} \ge 0 && \text{(lower)} \\" in view.latex
    assert view._repr_latex_() == f"$${view.latex}$$"


def test_the_soft_margin_primal():
    lines = format_lines(cp.sum_squares(w) / 2 + C @ xi, cp.multiply(y, f) >= 1 - xi)
    assert lines[:2] == ["½‖w‖² + Cᵀξ", "y∘(Φw + b) ≥ 1 − ξ"]


@pytest.mark.parametrize("expected", EXPRESSIONS)
def test_expressions(expected):
    assert format_lines(EXPRESSIONS[expected])[0] == expected


@pytest.mark.parametrize("expected", CONSTRAINTS)
def test_constraints(expected):
    assert format_lines(0, CONSTRAINTS[expected])[1] == expected


def test_attributes_are_shown_as_constraints():
    u = cp.Variable(2, name="u", nonneg=True, integer=True)
    v = cp.Variable(2, name="v", bounds=[-1, np.array([2, 3])])
    t = cp.Variable(name="t", bounds=[None, 5])
    assert format_lines(cp.sum(u + v) + t)[1:-2] == ["u ≥ 0", "u integer", "−1 ≤ v ≤ a", "t ≤ 5"]


@pytest.mark.parametrize("matrix", [np.array, sparse.csr_array])
def test_unnamed_leaves_get_free_letters_and_show_no_data(matrix):
    data, vector = matrix([[777.0, 1], [0, 778]]), np.array([777, 779])
    x, a = cp.Variable(2), cp.Variable(2, name="a")
    assert format_lines(vector @ x, data @ x <= vector, data @ a == cp.Parameter()) == [
        "cᵀx",
        "Ax ≤ c",
        "Aa = p",
        "x ∈ ℝ², a ∈ ℝ²",
        "p ∈ ℝ",
        "c ∈ ℝ², A ∈ ℝ²ˣ²",
    ]


def test_different_leaves_with_one_name_are_told_apart():
    assert format_lines(b + cp.Variable(name="b") + b)[0] == "b + b′ + b"


def test_names_and_labels_stay_text():
    x = cp.Variable(name=r"a_b\c")
    view = show(cp.Problem(cp.Minimize(x), [(x >= 0).set_label("<5% & {$}\n")]))
    assert r"a_b\c ≥ 0   (<5% & {$} )" in view.text
    assert r"\text{a}{\_}\text{b}{\backslash}\text{c}" in view.latex
    assert r"{\lt}\text{5}{\%}\text{ }{\&}\text{ }{\{}{\$}{\}}" in view.latex


def test_only_problems_are_shown():
    with pytest.raises(TypeError, match="but got Variable"):
        show(b)


def test_two_bounds_form_a_box():
    lower, upper = alpha >= 0, (alpha <= 2).set_label("xi")
    assert format_lines(0, upper, xi >= 0, lower)[1:3] == ["0 ≤ α ≤ 2   (ξ)", "ξ ≥ 0"]
    assert format_lines(0, alpha >= -b, alpha <= b)[1] == "−b ≤ α ≤ b"
    assert format_lines(0, alpha >= 0, alpha >= 1, xi >= 0)[1:4] == ["α ≥ 0", "α ≥ 1", "ξ ≥ 0"]


def test_unnamed_support_vector_machine():
    weights, bias, slack = cp.Variable(2), cp.Variable(), cp.Variable(3)
    margin = cp.multiply(LABELS, X @ weights + bias) >= 1 - slack
    assert format_lines(cp.sum_squares(weights) + cp.sum(slack), margin)[:2] == [
        "‖w‖² + Σξ",
        "y∘(Xw + b) ≥ 1 − ξ",
    ]


def test_functions_on_different_points():
    first, second = cl.Function(X), cl.Function(X[:, :1], "linear", fit_intercept=False, name="g")
    margin = cp.multiply(LABELS, first(X)) >= 1 - second(X[:, :1])
    assert format_lines(first.squared_norm + second.norm, margin, first(X[1:]) <= first(X[[2, 0]])) == [
        "‖f‖² + ‖g‖",
        "y∘f(X) ≥ 1 − g(Z)",
        "f(X₁:₃) ≤ f(X_I)",
        "f(x) = wᵀφ(x) + b, rbf kernel",
        "g(x) = w_gᵀx, linear kernel",
        "w ∈ ℋ, w_g ∈ ℝ¹, b ∈ ℝ",
        "y ∈ ℝ³, X ∈ ℝ³ˣ², Z ∈ ℝ³ˣ¹, I ∈ {0, 1, 2}²",
    ]
    assert format_lines(cp.sum(first(X) - cl.Function(X)(X)))[0] == "Σ(f₁(X) − f₂(X))"


def test_features_of_a_function_are_defined_by_its_points():
    function = cl.Function(X)
    lines = format_lines(function.squared_norm, function.w == function.gram.features.T @ alpha)
    assert lines[1:] == [
        "w = Φᵀα",
        "f(x) = wᵀφ(x) + b, Φ = φ(X), rbf kernel",
        "w ∈ ℋ, α ∈ ℝ³, b ∈ ℝ",
        "X ∈ ℝ³ˣ²",
    ]


def test_crammer_singer():
    function = cl.Function(X, n_outputs=2)
    loss = cp.sum(cp.max(function(X) + 1 - ONE_HOT, axis=1)) - cp.sum(cp.multiply(ONE_HOT, function(X)))
    assert format_lines(loss)[0] == "Σᵢ maxⱼ(fⱼ(xᵢ) + 1 − Yᵢⱼ) − Σᵢⱼ Yᵢⱼfⱼ(xᵢ)"


def test_long_vector_and_selection_matrix_are_defined_once():
    selection = sparse.eye_array(4, format="csr")[1:]
    vector = selection @ cp.Variable(4, name="beta") - cp.multiply(y, alpha) + 2 * xi
    assert format_lines(cp.quad_form(vector, K))[:2] == ["uᵀKu", "u = Sβ − y∘α + 2ξ, Sx = x₁:₄"]


def test_long_sum_is_wrapped_without_losing_terms():
    terms = cp.Variable(40, name="t")
    lines = format_lines(sum((-1) ** index * terms[index] for index in range(40)))[:-1]
    subscripts = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
    expected = " ".join(f"{'+−'[index % 2]} t{index}" for index in range(40)).translate(subscripts)
    assert " ".join(map(str.strip, lines)) == expected.removeprefix("+ ")
    assert max(map(len, lines)) < 90


@pytest.mark.parametrize("convert", [np.array, sparse.csr_matrix, pd.DataFrame])
def test_names_match_arrays_by_value(convert):
    data = sparse.csc_array(X) if convert is sparse.csr_matrix else X
    problem = cp.Problem(
        cp.Minimize(5 * cp.norm(data @ w - TARGETS) + cp.norm(data.T @ alpha) - cp.sum(w[[1, 0]]))
    )
    names = {"D": convert(X), "t": TARGETS.tolist(), "lambda": 5, "beta": w, "P": [1, 0]}
    assert show(problem, names=names).text.startswith("minimise    λ‖Dβ − t‖ + ‖Dᵀα‖ − Σβ_P\n")


def test_names_match_subsets_of_declared_points():
    function = cl.Function(X)
    problem = cp.Problem(cp.Minimize(cp.sum(function(X[:2]))), [function(X[2:]) == 0])
    assert "Σf(X)\nsubject to  f(U) = 0" in show(problem, names={"X": X[:2], "U": X[2:]}).text


def test_arrays_that_differ_in_one_entry_get_different_symbols():
    first = np.arange(1000.0)
    second, v = first + np.eye(1, 1000, 501)[0], cp.Variable(1000, name="v")
    assert format_lines(first @ v, second @ v == 0, first @ v >= 1)[:3] == ["aᵀv", "cᵀv = 0", "aᵀv ≥ 1"]


def test_invalid_names_are_reported():
    problem = cp.Problem(cp.Minimize(TARGETS @ alpha))
    with pytest.warns(UserWarning, match=r"\['t'\] match nothing"):
        show(problem, names={"t": TARGETS + 1})
    for names in (["t"], {1: TARGETS}, {"t": "text"}, {"t": 2 * alpha}):
        with pytest.raises(TypeError, match="names"):
            show(problem, names=names)


def test_names_argument_stays_text():
    view = show(cp.Problem(cp.Minimize(TARGETS @ alpha)), names={r"<b>$\x": TARGETS})
    assert r"{\lt}\text{b}{\gt}{\$}{\backslash}\text{x}" in view.latex
    assert "<" not in view._repr_latex_()


def test_values_of_a_tiny_problem():
    objective = cp.quad_form(alpha, cl.Gram(X, "linear")) + cp.Parameter(value=2, name="C") * (LABELS @ alpha)
    view = show(cp.Problem(cp.Minimize(objective)), values=True)
    assert view.text.splitlines()[2:] == [
        "parameters  C = 2",
        "data        K = [18  21  6",
        "                 21  25  7",
        "                  6   7  2]",
        "            y = (1, 1, −1)",
    ]
    assert r"\begin{bmatrix} 18 & 21 & 6 \\ 21 & 25 & 7" in view.latex


def test_values_never_form_a_large_matrix():
    rows = np.arange(200_000.0)[:, None]
    gram, v = cl.Gram(rows), cp.Variable(len(rows), name="v")
    objective = cp.quad_form(v, gram) + cp.norm(gram.features.T @ v) + rows[:, 0] @ v
    text = show(cp.Problem(cp.Minimize(objective)), values=True).text
    assert text.endswith("K ∈ ℝ²⁰⁰⁰⁰⁰ˣ²⁰⁰⁰⁰⁰, y = (0, 1, 2, …, 199999) ∈ ℝ²⁰⁰⁰⁰⁰")
