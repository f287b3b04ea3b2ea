"""Run gradient descent or its stochastic form until it is certified, and record its history."""

import math
from collections.abc import Iterator

import numpy as np

from convexlearn.certificates.fenchel_young import certify_point
from convexlearn.certificates.report import KKTReport
from convexlearn.errors import NotCertifiedError
from convexlearn.pipeline.polish import project_minimum_norm
from convexlearn.problems.smooth import SmoothPoint, SmoothProblem
from convexlearn.solvers.base import SolverRun
from convexlearn.solvers.smooth.gradient_descent import (
    format_learning_rate_advice,
    run_gradient_descent,
    run_stochastic_gradient_descent,
)
from convexlearn.solvers.smooth.newton import raise_if_separable
from convexlearn.table import Table

#: Without a max_iter, a descent fails after this many steps that do not halve its gap.
_MAX_STALLED_STEPS = 3000


def iterate_descent(name: str, problem: SmoothProblem, run: SolverRun) -> Iterator[SmoothPoint]:
    """Yield the first point that is certified, or the last that the budget allows."""
    budget, learning_rate, history = run.budget, run.options.get("learning_rate"), []
    raise_if_separable(problem, budget.derive())
    point = problem.evaluate(0 * problem.fit_constant_model().theta if run.start is None else run.start.theta)
    if name == "sgd":
        points = run_stochastic_gradient_descent(point, learning_rate, run.options.get("seed") or 0)
    else:
        points = run_gradient_descent(point, learning_rate)
    best_gap, halved_at = math.inf, 0
    while True:
        report = certify_point(problem, SmoothPoint(point.theta), budget.tol, is_quick=True)
        history.append((budget.iterations, point.value, report.relative_gap))
        budget.report_objectives(point.value, report.dual_objective)
        if budget.exhausted or (
            report.ok and certify_point(problem, SmoothPoint(point.theta), budget.tol).ok
        ):
            break
        if report.relative_gap < best_gap / 2:
            best_gap, halved_at = report.relative_gap, budget.iterations
        if budget.max_iter is None and budget.iterations > halved_at + _MAX_STALLED_STEPS:
            cause = _explain_stall(problem, learning_rate, report, [row[1] for row in history[-100:]])
            raise NotCertifiedError(f"solver={name!r} {cause}.", report=report)
        point = next(points)
        budget.iterations += 1
    run.diagnostics["history"] = Table(["step", "objective", "gap"], history)
    yield SmoothPoint(project_minimum_norm(problem, point.theta))


def _explain_stall(
    problem: SmoothProblem, learning_rate: float | None, report: KKTReport, objectives: list[float]
) -> str:
    if learning_rate is not None and (np.diff(objectives) > 1e-12 * objectives[-1]).any():
        advice = format_learning_rate_advice(problem, learning_rate)
        return f"diverged: its objective oscillates, because the learning rate is too large. {advice}"
    return (
        f"stalled at a relative gap of {report.relative_gap:.1e}, as it does when columns differ in scale or the "
        'learning rate is small. Use solver="newton", or set max_iter to keep the steps so far'
    )
