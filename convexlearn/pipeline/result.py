"""What the driver is given, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from convexlearn.canonicalization.box_view import BoxView
from convexlearn.canonicalization.canonicalize import Canonicalization
from convexlearn.canonicalization.conic import ConicForm
from convexlearn.canonicalization.smooth_view import SmoothView
from convexlearn.certificates.report import KKTReport

#: The coordinates in which a problem is solved and certified.
type View = BoxView | SmoothView | ConicForm

_MIRRORED_CONDITIONS = {"primal_feasibility": "stationarity", "dual_feasibility": "primal_feasibility"}


@dataclass(frozen=True)
class SolverConfig:
    """How to solve a problem.

    Attributes
    ----------
    solver : str
        "auto", one of our solvers, or one of CVXPY's.
    options : dict or None
        The options of a named solver.
    has_fallback : bool
        Whether the cone program is tried after a flat view that could not be certified.
    needs_exact_zeros : bool
        Whether a certified solution of a cone program is also polished.
    is_stored : bool
        Whether the problem already holds the solution that `solver` found, which is only to be polished.
    """

    solver: str = "auto"
    options: Mapping[str, Any] | None = None
    has_fallback: bool = True
    needs_exact_zeros: bool = True
    is_stored: bool = False


@dataclass(frozen=True)
class SolverResult:
    """A point of a view, with its certificate in that view.

    Attributes
    ----------
    raw_gap : float
        The relative gap of a general solver's own solution, before the polish.
    reason : str
        Why a general solver was used, or empty.
    is_truncated : bool
        Whether a limit that the user set stopped the solver.
    diagnostics : dict
        As in `SolverRun`.
    """

    view: View
    point: Any
    report: KKTReport
    solver: str
    raw_gap: float
    reason: str = ""
    is_truncated: bool = False
    diagnostics: Mapping[str, Any] = field(default_factory=dict)


def report_as_stated(canonical: Canonicalization, view: View, report: KKTReport) -> KKTReport:
    """Return a view's report with the problem as it was written as the primal, and its rows by constraint."""
    if isinstance(view, ConicForm) or canonical.inverse is None or report.unverifiable:
        return report
    sign, located = canonical.inverse.sign, [(row, *view.locate(row.row)) for row in report.worst_rows]
    worst_rows = [row._replace(row=entry, constraint=canonical.get_name(key)) for row, key, entry in located]
    objectives = sign * report.primal_objective + 0.0, sign * report.dual_objective + 0.0
    if not canonical.is_transposed:
        return replace(
            report, primal_objective=objectives[0], dual_objective=objectives[1], worst_rows=tuple(worst_rows)
        )
    # The view's hard constraints are the problem's stationarity, and its bounds are the problem's constraints.
    return replace(
        report,
        primal_objective=objectives[1],
        dual_objective=objectives[0],
        stationarity=max(report.stationarity, report.primal_feasibility),
        primal_feasibility=report.dual_feasibility,
        dual_feasibility=0.0,
        worst_rows=tuple(
            row._replace(condition=_MIRRORED_CONDITIONS.get(row.condition, row.condition))
            for row in worst_rows
        ),
    )
