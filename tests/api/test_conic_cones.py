"""`check_kkt` verifies what `solve` certifies, for every cone and every kind of variable."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import logsumexp
from textbook import sample_cases

import convexlearn as cl

M = np.array([[2.0, 1, 0.3], [1, 3, -1], [0.3, -1, 5]])
H = M + 1j * np.array([[0, 1, 0], [-1, 0, 0.5], [0, -0.5, 0]])
c = np.array([0.5, -1, 2])


def build_problem(name):
    """Return a problem and its optimal value, derived by hand."""
    x, t, u = cp.Variable(3), cp.Variable(3), cp.Variable()
    S, Z = cp.Variable((3, 3), symmetric=True), cp.Variable((3, 3), PSD=True)
    D, W = cp.Variable((3, 3), diag=True), cp.Variable((3, 3), hermitian=True)
    E, w = cp.Variable((3, 3), sparsity=([0, 2], [1, 0])), cp.Variable(3, complex=True)
    eigenvalues = np.linalg.eigvalsh(M)
    objective, constraints, optimum = {
        "entropy": (-cp.sum(cp.entr(x)) - c @ x, [cp.sum(x) == 1], -logsumexp(c)),
        "log_sum_exp": (cp.sum_squares(x - 1), [cp.log_sum_exp(x) <= np.log(3)], 3),
        "ExpCone": (cp.sum(t), [cp.ExpCone(x + c, np.ones(3), t), cp.sum(x) == 0], 3 * np.exp(0.5)),
        "PowCone3D": (-x[2], [cp.PowCone3D(x[0], x[1], x[2], 0.25), x[0] + x[1] <= 4], -(3**0.75)),
        "power": (cp.sum(cp.power(x, 1.5, approx=False)), [cp.sum(x) == 12], 24),
        "RSOC": (t[0] + 4 * u, [cp.RSOC(t[0], u, x), x == [3, 4, 0], t[1:] == 0], 10 * np.sqrt(2)),
        "PSD constraint": (cp.trace(M @ S), [S >> 0, cp.trace(S) == 1], eigenvalues[0]),
        "PSD variable": (cp.trace(M @ Z), [cp.trace(Z) == 1], eigenvalues[0]),
        "free PSD block": (Z[0, 0], [Z[0, 1] == 2, Z[1, 1] <= 1], 4),
        "matrix inequality": (u, [u * np.eye(3) >> M], eigenvalues[-1]),
        "log_det": (cp.trace(M @ Z) - cp.log_det(Z), [], 3 + np.log(eigenvalues).sum()),
        "nuclear norm": (cp.normNuc(S - M), [cp.trace(S) == 1], 9),
        "diagonal": (cp.sum_squares(D - M), [cp.trace(D) == 7], 3 + 2 * 2.09),
        "sparse": (cp.sum_squares(E - M), [cp.sum(E) <= 0.3], (M**2).sum() - 1.09 + 0.5),
        "complex": (cp.sum_squares(w), [cp.sum(w) == 3 + 6j], 15),
        "Hermitian": (
            cp.real(cp.trace(H @ W)),
            [W >> 0, cp.real(cp.trace(W)) == 1],
            np.linalg.eigvalsh(H)[0],
        ),
    }[name]
    return cp.Problem(cp.Minimize(objective), constraints), optimum


NAMES = [
    *["entropy", "log_sum_exp", "ExpCone", "PowCone3D", "power", "RSOC", "PSD constraint", "PSD variable"],
    *[
        "free PSD block",
        "matrix inequality",
        "log_det",
        "nuclear norm",
        "diagonal",
        "sparse",
        "complex",
        "Hermitian",
    ],
]


@pytest.mark.filterwarnings("ignore:Reading from a sparse CVXPY expression")
@pytest.mark.parametrize("name", sample_cases(NAMES, 3))
def test_a_certified_solution_passes_and_perturbed_ones_fail(name):
    problem, expected = build_problem(name)
    assert cl.solve(problem).value == pytest.approx(expected, rel=1e-6)
    assert cl.check_kkt(problem).ok
    # A new Problem shares the values but not the hidden multipliers, which must then be recomputed.
    report = cl.check_kkt(cp.Problem(problem.objective, problem.constraints))
    assert report.ok
    assert report.dual_objective <= expected + 1e-12 * abs(expected)
    # CVXPY does not store all the multipliers of a Hermitian matrix inequality.
    constraints = problem.constraints[name == "Hermitian" :]
    for variable in [*problem.variables(), *(dual for k in constraints for dual in k.dual_variables)]:
        value = variable.value if variable.ndim else np.array(variable.value)
        if abs(value).sum() > 1e-3:
            variable.save_value(1.02 * value)
            assert cl.check_kkt(problem).violated
            variable.save_value(value)
