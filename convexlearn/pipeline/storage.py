"""Store a result in the problem that was canonicalized."""

from typing import Any

import numpy as np

from convexlearn.canonicalization.box_view import BoxView
from convexlearn.canonicalization.canonicalize import Canonicalization
from convexlearn.canonicalization.conic import ConicForm
from convexlearn.canonicalization.smooth_view import SmoothView
from convexlearn.certificates.report import KKTReport
from convexlearn.certificates.smooth import measure_smooth
from convexlearn.pipeline.result import SolverResult, report_as_stated


def complete_point(view: BoxView | SmoothView, point: Any, tol: float) -> Any:
    """Return a point with the dual part against which it is certified."""
    if isinstance(view, BoxView) or point.slopes is not None:
        return point
    with np.errstate(all="ignore"):
        dual = measure_smooth(view.problem, point, tol).dual
    return point._replace(
        slopes=np.nan * view.problem.compute_scores(point.theta) if dual is None else dual[0] + dual[1]
    )


def store_result(canonical: Canonicalization, result: SolverResult) -> KKTReport:
    """Leave a result in the problem's variables and constraints, and return its report as the problem states it."""
    view, report = result.view, report_as_stated(canonical, result.view, result.report)
    if not isinstance(view, ConicForm) and (inverse := canonical.inverse) is not None:
        point = result.point
        if canonical.is_transposed or inverse.reader.constraints or inverse.presolver.shifts:
            point = complete_point(view, point, report.tol)
        implicit = view.layout if isinstance(view, BoxView) and view.layout.problem.gram is not None else None
        with np.errstate(all="ignore"):
            inverse.apply(view.to_canonical(point), report.primal_objective, canonical.problem, implicit)
    return report
