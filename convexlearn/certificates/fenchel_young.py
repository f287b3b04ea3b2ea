"""The certificate of a point of a flat problem, from the problem's data and the point alone."""

import math
from typing import Any

import numpy as np

from convexlearn.arrays import Floats
from convexlearn.certificates.box import measure_box
from convexlearn.certificates.gaps import Gaps, divide_safely
from convexlearn.certificates.report import WORST_ROWS_KEPT, KKTReport, RowViolation
from convexlearn.certificates.smooth import measure_smooth
from convexlearn.problems.box_qp import BoxQP
from convexlearn.problems.smooth import SmoothProblem

_NOT_FINITE = "the solution holds NaN or infinity"


@np.errstate(all="ignore")  # Overflow gives NaN, which fails the certificate.
def certify_point(
    problem: BoxQP | SmoothProblem, point: Any, tol: float, is_quick: bool = False
) -> KKTReport:
    """Return the KKT report of `point`. Its worst rows are indexed like the problem's dual variables.

    If `point` has no dual part, one is derived from it. With `is_quick`, only the cheapest derivations are tried.
    """
    if not all(part is None or np.isfinite(part).all() for part in point):
        return KKTReport.from_unverifiable(_NOT_FINITE, tol)
    if isinstance(problem, BoxQP):
        gaps = measure_box(problem, point, tol)
    else:
        gaps = measure_smooth(problem, point, tol, is_quick)
    if not math.isfinite(gaps.primal_objective):
        return KKTReport.from_unverifiable(_NOT_FINITE, tol)
    return _build_report(gaps, tol)


def _build_report(gaps: Gaps, tol: float) -> KKTReport:
    total, complementarity = gaps.total, float(gaps.row_gaps.sum())
    # Rescale the denominator so as to subtract `resolution`, the gap due to the rounding of the data.
    size = gaps.objective_size / (1 - gaps.resolution / total) if total > gaps.resolution else math.inf
    infeasibility = float(gaps.violations.max(initial=0))
    signed_gap = total if gaps.signed_row_gap is None else gaps.signed_row_gap + gaps.weight_gap
    residuals = {
        "complementarity": gaps.row_gaps / max(size, complementarity * 1e-100, 1e-300),
        "primal_feasibility": gaps.violations,
        "dual_feasibility": gaps.bound_violations,
    }
    return KKTReport(
        # A point that violates a constraint is no upper bound.
        primal_objective=gaps.primal_objective if infeasibility <= tol else math.inf,
        dual_objective=gaps.primal_objective - signed_gap,
        relative_gap=max(_normalize_gap(total, size), infeasibility),
        stationarity=_normalize_gap(gaps.weight_gap, size),
        primal_feasibility=infeasibility,
        dual_feasibility=max(float(gaps.bound_violations.max(initial=0)), gaps.equality_residual),
        complementarity=_normalize_gap(complementarity, size),
        tol=tol,
        worst_rows=_find_worst_rows(residuals),
    )


def _normalize_gap(gap: float, size: float) -> float:
    return float(divide_safely(gap, size)) if gap < math.inf else math.inf


def _find_worst_rows(residuals: dict[str, Floats]) -> tuple[RowViolation, ...]:
    violations = []
    for condition, sizes in residuals.items():
        worst = (sizes > 0).nonzero()[0]
        if len(worst) > WORST_ROWS_KEPT:
            worst = worst[sizes[worst].argpartition(-WORST_ROWS_KEPT)[-WORST_ROWS_KEPT:]]
        pairs = zip(worst.tolist(), sizes[worst].tolist(), strict=True)
        violations += [RowViolation(row, condition, size) for row, size in pairs]
    return tuple(sorted(violations, key=lambda violation: -violation.size)[:WORST_ROWS_KEPT])
