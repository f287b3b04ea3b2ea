"""Solve a task, and state any failure in the learner's terms."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import cvxpy as cp
import numpy as np

from convexlearn.canonicalization.box_view import BoxView
from convexlearn.canonicalization.smooth_view import SmoothView
from convexlearn.duality.dual import dualize
from convexlearn.duality.recovery import recover_primal
from convexlearn.errors import (
    BeyondPrecisionError,
    InfeasibleError,
    NotCertifiedError,
    SeparableError,
    UnboundedError,
)
from convexlearn.estimators.extraction import label_report
from convexlearn.estimators.solution import ROLES, Role, Solution
from convexlearn.estimators.task import Task
from convexlearn.formulations.base import Witness
from convexlearn.formulations.modified import ModifiedFormulation
from convexlearn.pipeline.driver import solve_canonical
from convexlearn.pipeline.extraction import compute_total_unit, is_weight_vector_zero
from convexlearn.pipeline.feasibility import RayFoundError
from convexlearn.pipeline.result import SolverConfig, SolverResult, View
from convexlearn.pipeline.solve import solve_in_place
from convexlearn.pipeline.warm_start import build_warm_start
from convexlearn.problems.smooth import SmoothPoint
from convexlearn.solvers.budget import Budget

#: The iterations for each row before the first check of whether w is vanishing.
_FIRST_STAGE_ITERATIONS = 100


def train(
    task: Task, form: str, config: SolverConfig, budget: Budget, start: Solution | None = None
) -> SolverResult:
    """Return a certified result on one form of a task, or the best one found when a limit of the user's is reached."""
    config = replace(config, has_fallback=not task.instance.formulation.is_template)
    with explain_infeasibility(task, form, budget):
        result = _solve_in_stages(task, form, config, budget, start)
        if start is not None and not (result.report.ok or result.is_truncated):
            result = _solve_in_stages(task, form, config, budget, None)
    if not (result.report.ok or result.is_truncated):
        raise _build_uncertified_error(task, form, config, result)
    return result


def train_on_derived_dual(
    problem: cp.Problem,
    solve_primal: Callable[[SolverConfig, Budget], SolverResult],
    config: SolverConfig,
    budget: Budget,
) -> SolverResult:
    """Solve the dual that is derived from `problem`, and return its solution as certified by `solve_primal`."""
    dual = dualize(problem)
    try:
        result, _ = solve_in_place(dual, config, budget)
    except InfeasibleError, NotCertifiedError, UnboundedError:
        solve_primal(SolverConfig(), budget.derive())  # Raises if the primal has no optimum.
        raise
    if budget.deadline == np.inf:
        recover_primal(dual)
    else:  # Its verification may solve the primal, which `max_time` would not limit.
        recover_primal(dual, tol=np.inf)
    options = config.options if result.solver == config.solver else None
    primal = solve_primal(SolverConfig(result.solver, options, is_stored=True), budget)
    return replace(primal, raw_gap=result.raw_gap)


@contextmanager
def explain_infeasibility(task: Task, form: str, budget: Budget) -> Iterator[None]:
    """Restate a proof of infeasibility, with the rows or the user's constraints that it combines."""
    formulation = task.instance.formulation
    try:
        yield
    except SeparableError:
        raise
    except InfeasibleError as error:
        if isinstance(formulation, ModifiedFormulation):
            is_ray = isinstance(error, RayFoundError)
            names = error.find_constraint_names(task.canonicalize(form)) if is_ray else error.constraints  # type: ignore[attr-defined]
            raise (
                _name_constraints(task, formulation, names, budget) if names else InfeasibleError(str(error))
            ) from None
        if isinstance(error, RayFoundError):
            raise _explain_ray(task, error) from None
        raise InfeasibleError(str(error), constraints=error.constraints) from None


def build_witness(task: Task, view: BoxView, z: np.ndarray) -> Witness:
    """Return the rows that a dual direction combines, with the weights on each side scaled to sum to 1."""
    beta = view.compute_coefficients(z)
    rows = np.flatnonzero(np.abs(beta) > 1e-15 * np.abs(beta).max())
    sides = np.sign(beta[rows])
    return Witness(
        task.rows[rows], beta[rows] / np.where(sides > 0, beta[beta > 0].sum(), beta[beta < 0].sum()), sides
    )


def _solve_in_stages(
    task: Task, form: str, config: SolverConfig, budget: Budget, start: Solution | None
) -> SolverResult:
    """Where w = 0 is rejected, stop now and then to look: no solver closes a relative gap on an optimum of zero."""
    canonical, message = task.canonicalize(form), task.instance.formulation.zero_weights_message
    get_start = partial(_build_start, task, form, start)
    is_staged = message is not None and (config.solver == "auto" or config.solver.islower())
    while True:
        length = max(budget.iterations, _FIRST_STAGE_ITERATIONS * (len(task.rows) + 100))
        stage = (
            replace(budget, max_iter=budget.iterations + budget.limit_iterations(length))
            if is_staged
            else budget
        )
        result = solve_canonical(canonical, config, stage, get_start)
        budget.iterations, is_certified = stage.iterations, result.report.ok
        if message is None or not isinstance(view := result.view, BoxView):
            return result
        if (is_certified or not budget.exhausted) and is_weight_vector_zero(view, result.point, is_certified):
            raise ValueError(message.format(**task.instance.data))
        if not (is_staged and result.is_truncated) or budget.exhausted:
            return result
        get_start = partial(_continue_from, result)


def _continue_from(result: SolverResult, view: View) -> object:
    assert isinstance(view, BoxView)
    return view.build_point(result.point.z, np.zeros(view.problem.equalities.shape[1]))


def _build_start(task: Task, form: str, start: Solution | None, view: View) -> object:
    """Return a point near an earlier solution, or None. Rows that it did not use start at zero."""
    if start is None or not (task.instance.formulation.is_template or form == "dual"):
        return None
    if isinstance(view, SmoothView):
        if (
            start.w is None
            or start.w.shape[0] != view.problem.features.shape[1]
            or start.w[0].size != view.matrix.output_count
        ):
            return None
        return SmoothPoint(view.build_theta(start.get_function()))
    if not isinstance(view, BoxView) or not len(start.support):
        return None
    beta, was_at_bound = (np.zeros(max(start.n_rows, task.rows[-1] + 1), dtype) for dtype in (float, bool))
    beta[start.support], was_at_bound[start.support] = (
        start.dual_coef,
        start.support_roles == ROLES.index(Role.AT_BOUND),
    )
    beta, unit = beta[task.rows], task.instance.formulation.unit
    if unit is not None:
        beta *= compute_total_unit(view, beta, task.find_keys(form)[unit])
    return build_warm_start(view, beta, was_at_bound[task.rows], start.squared_norm)


def _explain_ray(task: Task, error: RayFoundError) -> InfeasibleError:
    formulation, witness = task.instance.formulation, build_witness(task, error.view, error.ray.z)
    if not error.ray.exact:
        return BeyondPrecisionError(
            f"The {formulation.title} is infeasible as far as float64 can tell: weighted means of "
            f"{witness.describe_rows()} nearly coincide in feature space (see the error's `witness`), "
            "and separating them takes multipliers too large to certify. Use SVC or SVR with a finite C, "
            "or a kernel that separates the rows more, such as one with a larger gamma.",
            witness=witness,
        )
    if formulation.explain_infeasibility is None:
        return InfeasibleError(
            f"No model satisfies the constraints of {witness.describe_rows()}.", witness=witness
        )
    return formulation.explain_infeasibility(witness, error.ray.violation, **task.instance.data)


def _name_constraints(
    task: Task, formulation: ModifiedFormulation, names: tuple[str, ...], budget: Budget
) -> InfeasibleError:
    added = tuple(name for name in names if name in formulation.additions)
    own = [name for name in names if name not in formulation.additions]
    if not added and formulation.plain.explain_infeasibility is not None:
        # The user's changes are not the cause, and the plain learner has a witness.
        try:
            train(
                replace(task, instance=replace(task.instance, formulation=formulation.plain)),
                "dual",
                SolverConfig(),
                budget.derive(),
            )
        except InfeasibleError as explained:
            return explained
    together = f" together with the learner's own {', '.join(map(repr, own))}" * bool(added and own)
    listed = ", ".join(map(repr, added or own))
    return InfeasibleError(
        f"No model satisfies the constraints {listed}{together}. Relax or remove one of them.",
        constraints=added or names,
    )


def _build_uncertified_error(
    task: Task, form: str, config: SolverConfig, result: SolverResult
) -> NotCertifiedError:
    formulation, report = task.instance.formulation, result.report
    if config.solver != "auto":
        cause = f'The solver did not get close enough on the {form}. Use solver="auto" and form="auto"'
    elif isinstance(formulation, ModifiedFormulation):
        cause = (
            "The optimum may not be attained, as when nothing bounds w on separable classes, or rounding may hide it. "
            "Use stronger regularization or looser constraints"
        )
    elif formulation.dual_takes_features:
        cause = (
            "float64 rounding hides the optimum, as it does when columns are nearly dependent or differ hugely in "
            "size. Drop or rescale such columns, use a stronger penalty"
        )
    else:
        cause = (
            "The multipliers are so large beside the scores that float64 rounding hides the optimum. "
            "Use stronger regularization, or a kernel that separates the rows more"
        )
    reached = (
        report.unverifiable
        or f"the best solution would pass at tol={report.passing_tol:.1e}, not {report.tol:g}"
    )
    return NotCertifiedError(
        f"The {formulation.title} could not be certified with {result.solver}: {reached}. {cause}, or increase tol.",
        report=label_report(task, form, result.view, report),
    )
