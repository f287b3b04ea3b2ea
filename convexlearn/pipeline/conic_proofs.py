"""Verified proofs that a cone program has no optimum."""

import numpy as np
from scipy import sparse

from convexlearn.canonicalization.conic import ConicForm
from convexlearn.certificates.conic import is_descent_ray, is_farkas_certificate
from convexlearn.errors import InfeasibleError, NotCertifiedError, UnboundedError
from convexlearn.problems import cones
from convexlearn.problems.conic import ConicProgram
from convexlearn.solvers.conic.backend import ConicBackend
from convexlearn.solvers.conic.rays import iterate_farkas_candidates, iterate_ray_candidates


def raise_if_no_optimum(form: ConicForm, backend: ConicBackend) -> None:
    """Raise InfeasibleError if the problem is proved infeasible, or UnboundedError if it is proved unbounded."""
    program, is_feasible = form.program, False
    for z, found_feasible_point in iterate_farkas_candidates(program, backend):
        is_feasible = found_feasible_point
        if is_farkas_certificate(program, z):
            names = tuple(dict.fromkeys(name for name, _, rows in form.stated if z[rows].any()))
            raise build_infeasible_error(names)
    if is_feasible and any(is_descent_ray(program, ray) for ray in iterate_ray_candidates(program, backend)):
        raise UnboundedError(
            "The problem is unbounded: its objective improves without limit. Add a constraint or a penalty."
        )


def build_infeasible_error(names: tuple[str, ...]) -> InfeasibleError:
    """Return the error for a CVXPY problem whose named constraints are proved to contradict each other."""
    listed = ", ".join(map(repr, names)) or "on the variables' domains"
    return InfeasibleError(
        f"No point satisfies the constraints {listed}. Relax or remove one of them.", constraints=names
    )


def has_recession_direction(program: ConicProgram, backend: ConicBackend) -> bool:
    """Whether a linear objective decreases along a direction that preserves the constraints. Not verified.

    The directions form a cone, so the minimum of cᵀd subject to cᵀd ≥ −1 is either −1 or 0.
    """
    m, n = program.A.shape
    A = sparse.vstack([program.A, sparse.csr_array(-program.c[None])], format="csr")
    batches = (*program.cones, cones.NonNegative(np.array([[m]])))
    directions = ConicProgram(0 * program.P, program.c, A, np.r_[np.zeros(m), 1.0], batches)
    point = backend.solve_rescaled(directions, np.zeros(n), 1.0, np.ones(m + 1), orthogonalize=False)
    if backend.budget.exhausted:
        return False
    if point is None:
        raise NotCertifiedError(
            f"{backend.name} could not determine whether an optimum exists. Add a penalty or bound the variables."
        )
    return bool(program.c @ point.x < -0.5)
