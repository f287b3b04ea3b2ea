"""`show_kkt`: the Lagrangian and the KKT conditions as text and LaTeX."""

from collections.abc import Mapping, Sequence
from typing import Any

import cvxpy as cp

from convexlearn.display.conditions import format_constraint
from convexlearn.display.formulas import format_expression
from convexlearn.display.notation import Formula, fill_template, format_text
from convexlearn.display.symbols import Symbols
from convexlearn.display.view import Line, View, add_heading, build_legend_lines
from convexlearn.duality.kkt import HEADINGS, STATIONARITY, Condition, KKTSystem


def show_kkt(problem: cp.Problem, *, names: Mapping[str, Any] | None = None, values: bool = False) -> View:
    """Write out the Lagrangian and the KKT conditions of a convex problem.

    The multipliers have the names that `dualize` gives them. A nonlinear atom has a multiplier too: its gradient,
    or a subgradient that the feasibility and complementarity conditions describe.
    If the problem is solved, each condition is followed by its residual, the largest absolute violation.

    Parameters
    ----------
    problem : cvxpy.Problem
        Any problem that `dualize` accepts. For a maximization, the Lagrangian is that of the negated objective.
    names, values
        As in `show`.

    Returns
    -------
    View
        It prints as text, Jupyter typesets it, and its `latex` attribute can be pasted into a paper.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import convexlearn as cl
    >>> x = cp.Variable(name="x")
    >>> cl.show_kkt(cp.Problem(cp.Minimize(cp.square(x) / 2), [x >= 3]))
    Lagrangian               ½x² + α(3 − x)
    stationarity             x = α   (x)
    primal feasibility       x ≥ 3
    dual feasibility         α ≥ 0
    complementary slackness  α(3 − x) = 0
    variables                x ∈ ℝ, α ∈ ℝ
    """
    system = KKTSystem(problem)
    constraints = [constraint for condition in system.conditions for constraint in condition.constraints]
    symbols = Symbols([problem.objective, *problem.constraints, system.lagrangian, *constraints], names)
    residuals: Sequence[float | None] = system.compute_residuals() or [None] * len(system.conditions)
    lines = [Line("Lagrangian", format_expression(system.lagrangian, symbols))]
    for heading in HEADINGS:
        rows = [
            (_format_condition(condition, symbols), _format_note(condition, residual, symbols))
            for condition, residual in zip(system.conditions, residuals, strict=True)
            if condition.heading == heading
        ]
        lines += add_heading(heading, rows)
        if heading == STATIONARITY:
            definitions = [format_constraint(z == value, symbols) for z, value in system.gradients.items()]
            lines += add_heading("gradients", [(definition, "") for definition in definitions])
    return View.from_lines(lines + build_legend_lines(symbols, values))


def _format_condition(condition: Condition, symbols: Symbols) -> Formula:
    if len(condition.constraints) == 1:
        return format_constraint(condition.constraints[0], symbols)
    lower, upper = condition.constraints
    sides = (format_expression(side, symbols) for side in (*lower.args, upper.args[1]))
    return fill_template("{} ≤ {} ≤ {}", r"{} \le {} \le {}", *sides)


def _format_note(condition: Condition, residual: float | None, symbols: Symbols) -> str | Formula:
    """Return the residual, and the variable or the label that the condition comes from."""
    source, note = condition.source, "" if residual is None else f"residual {residual:.1e}"
    if source is None:
        return note
    name = symbols.get_symbol(source) if isinstance(source, cp.Variable) else format_text(source)
    label = fill_template("({})", "({})", name)
    return fill_template("{} {}", r"{} \quad {}", format_text(note), label) if note else label
