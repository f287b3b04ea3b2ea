"""Which methods support a `BoxQP`, and which of them solver="auto" tries."""

from collections.abc import Callable, Iterator

import numpy as np

from convexlearn.arrays import EPS
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.problems.groups import compute_midpoints, find_groups
from convexlearn.problems.transforms import project_on_row_space, replace_features_with_gram
from convexlearn.runtime.memory import require_memory
from convexlearn.solvers.base import Solver, SolverRun
from convexlearn.solvers.box.active_set import BREAKPOINT_OFFSETS, run_active_set
from convexlearn.solvers.box.conjugate_gradients import run_conjugate_gradients
from convexlearn.solvers.box.coordinate_descent import run_coordinate_descent
from convexlearn.solvers.box.decomposition import run_decomposition
from convexlearn.solvers.box.inequality_cases import iterate_case_points, list_inequality_cases
from convexlearn.solvers.box.interior_point import run_interior_point
from convexlearn.solvers.box.linear_system import solve_linear_system
from convexlearn.solvers.box.smoothed_newton import run_smoothed_newton
from convexlearn.solvers.budget import Budget

#: Up to this many variables, a direct method is both exact and fast.
MAX_DIRECT_SIZE = 1000
#: Newton's method takes time that is cubic in the number of features.
_MAX_NEWTON_FEATURES = 4000
#: The largest design matrix that is factorized.
_MAX_FACTORIZED_ENTRIES = 1e9
#: The largest tall design matrix on which solver="auto" tries the interior-point method.
_MAX_TALL_INTERIOR_POINT_ENTRIES = 2e7

type _Method = Callable[[BoxQP, SolverRun], Iterator[Point]]


def _has_unit_ridge(problem: BoxQP) -> bool:
    width = problem.n_features
    return bool(width and (problem.ridge[:width] == 1).all() and not problem.ridge[width:].any())


def _is_in_memory(problem: BoxQP) -> bool:
    return problem.features is None or problem.features.in_memory


def _has_kernel(problem: BoxQP) -> bool:
    return problem.gram is not None or (_is_in_memory(problem) and _has_unit_ridge(problem))


def _is_wide(problem: BoxQP) -> bool:
    """Return whether products with K are cheaper than a factorization in the weights."""
    width = problem.n_features
    return problem.gram is not None or width > MAX_DIRECT_SIZE or (width > 100 and 10 * width > problem.size)


def _is_large_and_wide(problem: BoxQP) -> bool:
    return problem.size > MAX_DIRECT_SIZE and _is_wide(problem)


def _is_tall(problem: BoxQP) -> bool:
    return problem.size > MAX_DIRECT_SIZE + 5 * problem.n_features


def _has_groups(problem: BoxQP) -> bool:
    return find_groups(problem) is not None or bool(list_inequality_cases(problem))


def _is_factorizable(problem: BoxQP) -> bool:
    size, width = problem.size, problem.n_features
    if problem.gram is not None:
        return size <= MAX_DIRECT_SIZE or find_groups(problem) is None
    return not _has_kernel(problem) or (
        min(width, size) <= _MAX_NEWTON_FEATURES and width * size <= _MAX_FACTORIZED_ENTRIES
    )


def _get_start_z(run: SolverRun) -> np.ndarray | None:
    return None if run.start is None else run.start.z


def _iterate_zero_point(problem: BoxQP, run: SolverRun) -> Iterator[Point]:
    """Yield z = 0 if a constant model has no loss. Iterations would only approach it, at a relative gap of 1."""
    groups = find_groups(problem)
    if groups is None or problem.offset.any() or problem.lower.max() > 0 or problem.upper.min() < 0:
        return
    z = np.zeros(problem.size)
    low, high = groups.compute_multiplier_ranges(problem, z, problem.linear)
    if not (low - high > 2 * EPS * np.abs(low)).any():
        multipliers = groups.restore_multipliers(compute_midpoints(low, high))
        yield Point(z, np.concatenate([np.zeros(problem.n_features), multipliers]))


def _iterate_coordinate_descent(problem: BoxQP, run: SolverRun) -> Iterator[Point]:
    for point in run_coordinate_descent(problem, run.budget, _get_start_z(run)):
        yield point if problem.size > MAX_DIRECT_SIZE else run_active_set(problem, point, run.budget).point


def _iterate_decomposition(problem: BoxQP, run: SolverRun) -> Iterator[Point]:
    if (groups := find_groups(problem)) is not None:
        return run_decomposition(problem, groups, run.budget, _get_start_z(run))
    return iterate_case_points(problem, lambda case: run_decomposition(case, find_groups(case), run.budget))  # type: ignore[arg-type]


def _iterate_interior_points(problem: BoxQP, run: SolverRun) -> Iterator[Point]:
    width, size = len(problem.ridge), problem.size
    require_memory(
        40.0 * (size * (size if problem.gram is not None else width) + width**2),
        f"An interior-point solve of {size:,} variables",
        "Use fewer rows or columns.",
    )
    for point, is_capped in run_interior_point(problem, run.budget):
        if is_capped:
            yield point
            continue
        for breakpoint_offset in BREAKPOINT_OFFSETS:
            point, is_converged = run_active_set(
                problem, point, run.budget, breakpoint_offset=breakpoint_offset
            )
            yield point
            if breakpoint_offset and not is_converged:
                break


def _adapt_to_kernel(iterate: _Method) -> _Method:
    """Adapt a method that needs a kernel to explicit features."""

    def iterate_on_kernel(problem: BoxQP, run: SolverRun) -> Iterator[Point]:
        if problem.gram is not None:
            return iterate(problem, run)
        kernel_problem, restore = replace_features_with_gram(problem, run.budget.cache_bytes)
        return map(restore, iterate(kernel_problem, run))

    return iterate_on_kernel


def _adapt_to_row_space(iterate: _Method) -> _Method:
    """Adapt a method that factorizes the features to a problem with more columns than rows."""

    def iterate_on_row_space(problem: BoxQP, run: SolverRun) -> Iterator[Point]:
        features = problem.features
        if features is None or problem.n_features <= features.shape[0] + 1 or not _has_unit_ridge(problem):
            return iterate(problem, run)
        reduced, restore = project_on_row_space(problem)
        return map(restore, iterate(reduced, run))

    return iterate_on_row_space


ZERO_POINT_SOLVER = Solver("closed_form", lambda problem: True, _iterate_zero_point)
#: From the cheapest to the most robust.
BOX_SOLVERS = (
    Solver(
        "coordinate_descent",
        lambda p: (
            not p.is_linear_system and p.features is not None and p.features.is_sparse and _has_kernel(p)
        ),
        _iterate_coordinate_descent,
        _is_large_and_wide,
    ),
    Solver(
        "conjugate_gradients",
        lambda p: p.is_linear_system and _has_kernel(p),
        _adapt_to_kernel(lambda p, run: run_conjugate_gradients(p, run.budget, _get_start_z(run))),
        _is_large_and_wide,
    ),
    Solver(
        "decomposition",
        lambda p: not p.is_linear_system and _has_kernel(p) and _has_groups(p),
        _adapt_to_kernel(_iterate_decomposition),
        _is_wide,
    ),
    Solver(
        "factorisation",
        lambda p: p.is_linear_system,
        _adapt_to_row_space(lambda p, run: solve_linear_system(p, run.budget)),
    ),
    Solver(
        "smoothed_newton",
        lambda p: not p.is_linear_system and p.gram is None,
        lambda p, run: run_smoothed_newton(p, run.budget, None if run.start is None else run.start.theta),
        lambda p: (_is_tall(p) or not _is_in_memory(p)) and (_is_factorizable(p) or not _is_wide(p)),
    ),
    Solver(
        "interior_point",
        _is_in_memory,
        _adapt_to_row_space(_iterate_interior_points),
        lambda p: (
            _is_factorizable(p)
            and not p.is_linear_system
            and not (
                p.gram is None and _is_tall(p) and p.n_features * p.size > _MAX_TALL_INTERIOR_POINT_ENTRIES
            )
        ),
    ),
)


def iterate_box_points(problem: BoxQP, budget: Budget, solver_name: str | None = None) -> Iterator[Point]:
    """Yield the points of each preferred method, or of `solver_name`. Other solvers use this for subproblems."""
    for solver in BOX_SOLVERS:
        if solver.supports(problem) and (
            solver.name == solver_name if solver_name else solver.is_preferred(problem)
        ):
            yield from solver.iterate(problem, SolverRun(budget))
