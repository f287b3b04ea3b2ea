"""Certify the values and dual values that a CVXPY problem holds, whichever solver set them.

This module handles the flat views, and `conic_completion` the cone program. Both must first complete the solution
with the hidden values that CVXPY does not store.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from convexlearn.arrays import Floats
from convexlearn.canonicalization.box_layout import BoxLayout
from convexlearn.canonicalization.box_view import BoxView
from convexlearn.canonicalization.canonicalize import Canonicalization, InverseMap
from convexlearn.canonicalization.smooth_view import SmoothView
from convexlearn.certificates.report import KKTReport
from convexlearn.errors import InfeasibleError
from convexlearn.pipeline.conic_completion import certify_stored_solution
from convexlearn.pipeline.driver import certify_view, check_convexity, iterate_flat_views, solve_canonical
from convexlearn.pipeline.extraction import split_coefficients
from convexlearn.pipeline.result import SolverConfig, report_as_stated
from convexlearn.pipeline.storage import complete_point
from convexlearn.problems.canonical import CanonicalPoint, CanonicalProblem, Key
from convexlearn.problems.constants import Gram, KernelWeights
from convexlearn.solvers.budget import Budget

#: Up to this many entries of data, a solution that fails in a flat view is also measured in the cone program.
_MAX_CONIC_ENTRIES = 1e6
#: The lower bound of a denominator.
_TINY = 1e-200


@np.errstate(all="ignore")
def certify_stored(canonical: Canonicalization, tol: float) -> KKTReport:
    """Certify the stored solution, which is not modified. Raises ValueError if a value is missing or not finite."""
    return select_best_report(_iterate_reports(canonical, tol))


def select_best_report(reports: Iterable[KKTReport]) -> KKTReport:
    """Return the first report that passes, without computing the others, or else the one closest to passing."""
    failures = []
    for report in reports:
        if report.ok:
            return report
        failures.append(report)
    return min(failures, key=lambda report: report.passing_tol)


def certify_given_point(view: BoxView | SmoothView, point: Any, tol: float) -> KKTReport:
    """Certify a point that none of our solvers produced. If its multipliers are infeasible, they give no bound."""
    report = check_convexity(view, point, certify_view(view, point, tol))
    return replace(report, dual_objective=-math.inf) if report.dual_feasibility > tol else report


def _iterate_reports(canonical: Canonicalization, tol: float) -> Iterator[KKTReport]:
    """Yield reports from the flat view, and then from the cone program if that is small enough to form."""
    problem = canonical.problem
    if canonical.inverse is not None:
        _require_values(problem)
        lazy_constants = canonical.lazy_constants
        flat = canonical.smooth or canonical.box
        matrix = None if flat is None else flat.matrix
        is_too_large = matrix is not None and (
            math.prod(matrix.shape) > _MAX_CONIC_ENTRIES
            or any(isinstance(constant, Gram) or constant.is_implicit for constant in lazy_constants)
        )
        for report in _FlatSolution(canonical, canonical.inverse, tol).iterate_reports():
            # On plain arrays a failure is reported by the cone program, which names the variables too.
            if report.ok or is_too_large or lazy_constants:
                yield report
        if is_too_large:
            return
    yield certify_stored_solution(canonical.conic, tol)[1]


def _require_values(problem: cp.Problem) -> None:
    # Reading the value of `KernelWeights` would factorize K.
    has_values = all(
        variable.has_value if isinstance(variable, KernelWeights) else variable.value is not None
        for variable in problem.variables()
    )
    if not has_values or any(constraint.dual_value is None for constraint in problem.constraints):
        cause = f"was reported {problem.status}" if problem.status else "has not been solved"
        raise ValueError(f"A variable has no value or a constraint has no dual value: the problem {cause}.")


class _FlatSolution:
    """The stored values by block, `given`, and the flat view in which they are certified.

    `beta` is not None if the weights are stored as coefficients of a kernel. The view derives its own from z.
    """

    def __init__(self, canonical: Canonicalization, inverse: InverseMap, tol: float) -> None:
        self.canonical, self.inverse, self.tol = canonical, inverse, tol
        self.view: Any = next(iterate_flat_views(canonical))
        is_stacked = isinstance(self.view, BoxView) and self.view.layout.is_stacked
        self.given = inverse.read_values(canonical.problem, needs_weights=is_stacked)
        if not all(np.isfinite(values).all() for values in self.given.values.values()):
            raise ValueError("The values or dual values contain NaN or infinity.")
        self.beta: Floats | None = None
        if isinstance(self.view, BoxView):
            self._read_kernel_weights(self.view.layout)

    def _read_kernel_weights(self, layout: BoxLayout) -> None:
        """Keep stored coefficients as `beta`, or switch to a factor of K if the weights must be explicit."""
        key, values = layout.weights_key, self.given.values
        if key is None or layout.matrix is None or not layout.matrix.is_implicit:
            return
        weights = self.inverse.reader.variables.get(key)
        if key not in values and weights is not None:
            self.beta = weights.coefficients
        if key in values:
            self.view = BoxView.from_features(layout, layout.matrix.get_features())

    def iterate_reports(self) -> Iterator[KKTReport]:
        """Yield the report with the hidden values estimated, and then with those of a fresh solve."""
        view, given = self.view, self.given
        point, has_hidden_values = view.estimate_point(given), view.has_hidden_values(given)
        if has_hidden_values and self.beta is not None:
            is_hidden = ~view.layout.stack.find_stated(given)
            point = point._replace(z=split_coefficients(view, self.beta, point.z, is_hidden))
        yield self._certify_point(point)
        if has_hidden_values:
            with suppress(InfeasibleError):
                report = self._certify_point(self._complete_from_reference())
                # On a kernel the reference's z also replaces the function, so a failure would describe that one.
                if report.ok or self.beta is None:
                    yield report

    def _complete_from_reference(self) -> Any:
        view, budget = self.view, Budget(min(self.tol, 1e-6) / 100)
        reference = solve_canonical(self.canonical, SolverConfig(has_fallback=False), budget)
        assert isinstance(reference.view, BoxView | SmoothView)
        values = reference.view.to_canonical(complete_point(reference.view, reference.point, self.tol)).values
        if isinstance(view, BoxView) and view.layout.problem.gram is not None:
            del values[view.layout.weights_key]  # type: ignore[arg-type]
        return view.from_canonical(CanonicalPoint(values | self.given.values), reference.point.z)

    def _certify_point(self, point: Any) -> KKTReport:
        """Return the view's report, with the residuals of the stored values that the view does not contain."""
        view = self.view
        report = report_as_stated(self.canonical, view, certify_given_point(view, point, self.tol))
        if report.unverifiable:
            return report
        by_block = view.to_canonical(complete_point(view, point, self.tol))
        score_scale = (view.problem if isinstance(view, BoxView) else view.problem.loss).score_scale
        gap, violation = _measure_presolved_blocks(self.inverse, by_block, self.given, score_scale)
        distance = 0.0 if self.beta is None else _measure_weight_distance(view, self.beta, point.z)
        return replace(
            report,
            complementarity=max(report.complementarity, gap / max(abs(report.dual_objective), _TINY)),
            stationarity=max(report.stationarity, distance),
            primal_feasibility=max(report.primal_feasibility, violation),
        )


def _measure_weight_distance(view: BoxView, beta: Floats, z: Floats) -> float:
    """Return ‖Φᵀβ − w‖ / ‖w‖ for the w that the multipliers z imply."""
    gram, implied = view.problem.gram, view.compute_coefficients(z)
    assert gram is not None
    difference = beta - implied
    return math.sqrt(abs(difference @ gram.dot(difference)) / max(implied @ gram.dot(implied), _TINY))


def _measure_presolved_blocks(
    inverse: InverseMap, point: CanonicalPoint, given: CanonicalPoint, score_scale: float
) -> tuple[float, float]:
    """Measure the stored slacks and bound multipliers, instead of the optimal ones.

    Returns how much the gap grows, and the largest relative violation of a constraint on a slack.
    """
    presolved_keys = given.values.keys() - point.values.keys()  # `postsolve` adds them to `point`.
    problem, best = inverse.reader.canonical, inverse.presolver.postsolve(point)
    stored = CanonicalPoint(dict(best.values), dict(best.products))
    changed_keys = set()
    for key in presolved_keys:
        values = stored.values[key] = given.values[key]
        if key in problem.rows and np.any(values * (problem.rows[key].pieces[0].upper == 0)):
            return math.inf, 0.0  # An infinite bound has a nonzero multiplier.
        if (change := values - best.values[key]).any():
            changed_keys.add(key)
            for other, product_change in _propagate_change(problem, key, change).items():
                stored.products[other] = stored.products[other] + product_change
                changed_keys.add(other)
    violation = 0.0
    for key in changed_keys & problem.rows.keys():
        u, size = stored.products[key], max(np.abs(best.products[key]).max(), score_scale)
        violation = max(
            violation, float(np.abs(u - np.clip(u, *problem.rows[key].get_domain())).max() / size)
        )
    return max(sum(_measure_gap_increase(problem, key, stored, best) for key in changed_keys), 0.0), violation


def _propagate_change(problem: CanonicalProblem, key: Key, change: Floats) -> dict[Key, Any]:
    """Return the change of `CanonicalPoint.products` that a change in the values of one block causes."""
    if key in problem.rows:
        return {
            variable: -sum(summand.transpose().outer.apply(change) for summand in summands)
            for variable, summands in problem.maps[key].items()
        }
    return {
        row: sum(summand.outer.apply(change) for summand in problem.maps[row][key])
        for row in problem.find_rows(key)
    }


def _measure_gap_increase(
    problem: CanonicalProblem, key: Key, stored: CanonicalPoint, best: CanonicalPoint
) -> float:
    """Return the Fenchel-Young gap of one block at `stored` minus that at `best`."""
    is_row = key in problem.rows
    term = problem.rows[key] if is_row else problem.variables[key]
    if not term.is_piecewise:  # A first-order estimate.
        return float(
            np.abs(stored.products[key] - best.products[key]).sum() * np.abs(stored.values[key]).max()
        )
    stored_gap, best_gap = (
        term.compute_gap(point.products[key], point.values[key])
        if is_row
        else term.compute_gap(point.values[key], point.products[key])
        for point in (stored, best)
    )
    return stored_gap - best_gap
