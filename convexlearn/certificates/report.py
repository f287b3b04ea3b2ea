"""`KKTReport`, the optimality certificate of a solution."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from convexlearn.table import MISSING, Table, format_rounded_up

CONDITIONS = ("relative_gap", "stationarity", "primal_feasibility", "dual_feasibility", "complementarity")
WORST_ROWS_KEPT = 5
#: The `problem` of a report on a CVXPY problem.
STATED_PROBLEM = "the CVXPY problem as stated"
_CONDITION_DESCRIPTIONS = {
    "relative_gap": "the two objectives agree",
    "stationarity": "the Lagrangian's gradient is zero",
    "primal_feasibility": "the constraints hold",
    "dual_feasibility": "the multipliers are in range",
    "complementarity": "only tight constraints have multipliers",
}


class RowViolation(NamedTuple):
    """The residual of one condition on one row. `constraint` is the name of its constraint, if known."""

    row: int
    condition: str
    size: float
    constraint: str = ""


@dataclass(frozen=True, repr=False)
class KKTReport:
    """Both objectives, the duality gap and the four KKT residuals of a solution.

    The optimal value lies between `dual_objective` and `primal_objective`. Every residual is relative,
    so the verdict does not depend on units.

    Attributes
    ----------
    primal_objective, dual_objective : float
        P and D, at a feasible primal point and a feasible dual point.
    relative_gap : float
        (P − D) / max(|P|, 1e-16 P₀), where P₀ is the objective of the best constant model.
    stationarity, primal_feasibility, dual_feasibility, complementarity : float
        The residual of each KKT condition.
    tol : float
        The upper bound for the gap and for each residual.
    worst_rows : tuple of RowViolation
        The rows with the largest residuals, in descending order. They are printed when the report fails.
    problem : str
        The name of the problem that was checked.
    unverifiable : str
        Why the solution could not be checked, or empty. Such a report never passes.
    parts : dict
        With several classes, each pair's report. The objectives above are then sums, and the gap and
        residuals are the worst of any pair.
    diagonal_shift : float
        The value added to the diagonal of a kernel matrix to remove negative eigenvalues of rounding size.
        It changes the objective by a relative 1e-4 at most. It is 0 for a positive semidefinite matrix.
    """

    primal_objective: float
    dual_objective: float
    relative_gap: float
    stationarity: float
    primal_feasibility: float
    dual_feasibility: float
    complementarity: float
    tol: float
    worst_rows: tuple[RowViolation, ...] = ()
    problem: str = ""
    unverifiable: str = ""
    parts: Mapping[Any, KKTReport] = field(default_factory=dict)
    diagonal_shift: float = 0.0

    @property
    def violated(self) -> tuple[str, ...]:
        """The names of the conditions that exceed `tol`."""
        return tuple(name for name in CONDITIONS if not getattr(self, name) <= self.tol)

    @property
    def ok(self) -> bool:
        """Whether the solution is proved optimal to within `tol`."""
        return not self.unverifiable and not self.violated

    @property
    def passing_tol(self) -> float:
        """The smallest tolerance at which this solution would pass."""
        residuals = [getattr(self, name) for name in CONDITIONS]
        return math.inf if self.unverifiable or any(map(math.isnan, residuals)) else max(residuals)

    def __bool__(self) -> bool:
        # Without this, `assert check_kkt(...)` could never fail.
        return self.ok

    @classmethod
    def from_unverifiable(cls, reason: str, tol: float, problem: str = "") -> KKTReport:
        """The report on a solution that cannot be checked."""
        nan = math.nan
        return cls(nan, nan, nan, nan, nan, nan, nan, tol, problem=problem, unverifiable=reason)

    @classmethod
    def combine(cls, parts: Mapping[Any, KKTReport]) -> KKTReport:
        """Merge the reports of independent problems. The result passes only if all of them pass."""
        reports = list(parts.values())
        worst = max(reports, key=lambda report: report.passing_tol)
        if len(reports) == 1:
            return worst
        max_residuals = {
            name: max(
                (getattr(report, name) for report in reports),
                key=lambda value: math.inf if math.isnan(value) else value,
            )
            for name in CONDITIONS
        }
        return cls(
            primal_objective=sum(report.primal_objective for report in reports),
            dual_objective=sum(report.dual_objective for report in reports),
            tol=worst.tol,
            worst_rows=worst.worst_rows,
            problem=worst.problem,
            unverifiable=worst.unverifiable,
            parts=dict(parts),
            diagonal_shift=max(report.diagonal_shift for report in reports),
            **max_residuals,
        )

    def to_frame(self) -> Any:
        """A `pandas.DataFrame` with a row for each objective, the gap and each residual."""
        rows = [(name, getattr(self, name), None, None) for name in ("primal_objective", "dual_objective")]
        checks = [(name, getattr(self, name), self.tol, name not in self.violated) for name in CONDITIONS]
        return Table(["quantity", "value", "tol", "ok"], [*rows, *checks]).to_frame()

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self._build_tables()))

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self._build_tables())

    def _build_tables(self) -> list[Table]:
        heading = [self._format_verdict()]
        if self.problem:
            heading.append(f"Problem: {self.problem}")
        if self.diagonal_shift:
            heading.append(
                f"Diagonal shift: {self.diagonal_shift:.2g}, added to the kernel matrix to remove negative "
                "eigenvalues of rounding size."
            )
        if self.parts:
            worst = max(self.parts, key=lambda pair: self.parts[pair].passing_tol)
            failure_count = sum(not report.ok for report in self.parts.values())
            heading.append(
                f"{len(self.parts) - failure_count} of {len(self.parts)} pairs pass. The worst is "
                f"{' vs '.join(map(str, worst)) if isinstance(worst, tuple) else worst}. "
                "Objectives are sums; the rest is the worst of any pair."
            )
        if self.unverifiable:
            return [Table([], [], "\n".join(heading))]

        heading.append(f"Primal objective: {_format_objective(self.primal_objective)}")
        heading.append(f"Dual objective:   {_format_objective(self.dual_objective)}")
        checks = [
            (
                _format_condition(name),
                getattr(self, name),
                "FAIL" if name in self.violated else "pass",
                _CONDITION_DESCRIPTIONS[name],
            )
            for name in CONDITIONS
        ]
        columns = ["condition", "residual", "result", "what it checks"]
        tables = [
            Table(columns, checks, "\n".join(heading) + "\n", self._format_remedy(), {"residual": ".1e"})
        ]
        if self.worst_rows and not self.ok:
            columns = ["row", "condition", "residual", "constraint"]
            visible_columns = slice(
                None if any(violation.constraint for violation in self.worst_rows) else -1
            )
            rows = [
                list(violation._replace(condition=_format_condition(violation.condition)))[visible_columns]
                for violation in self.worst_rows
            ]
            tables.append(Table(columns[visible_columns], rows, "Worst rows", formats={"residual": ".1e"}))
        return tables

    def _format_verdict(self) -> str:
        if self.unverifiable:
            return f"NOT VERIFIED: {self.unverifiable}"
        if self.ok:
            return f"Certified optimal: the gap and the KKT conditions hold to tol={self.tol:g}."
        return f"NOT CERTIFIED at tol={self.tol:g}. Violated: {', '.join(map(_format_condition, self.violated))}."

    def _format_remedy(self) -> str:
        if self.ok:
            return ""
        if math.isinf(self.passing_tol):
            return "No tolerance would pass: a residual is infinite or undefined."
        return f"It would pass at tol={format_rounded_up(self.passing_tol, 2)}."


def _format_condition(name: str) -> str:
    return name.replace("_", " ")


def _format_objective(value: float) -> str:
    if math.isnan(value):
        return f"{MISSING} (not available)"
    return f"{value:+} (no finite bound)" if math.isinf(value) else f"{value:.9g}"
