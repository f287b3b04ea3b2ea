"""A readable view of a CVXPY problem, with symbols in place of data."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cvxpy as cp

from convexlearn.display.conditions import build_conditions
from convexlearn.display.formulas import format_expression
from convexlearn.display.legend import format_abbreviations, format_declarations, format_function_definitions
from convexlearn.display.notation import Formula, format_signed_term, format_text, join_formulas
from convexlearn.display.symbols import Symbols

#: Sums and lists with more characters than this are wrapped.
MAX_FORMULA_WIDTH = 80
#: The attribute in which `dualize` stores the `PrimalDualMap` of a derived dual.
PRIMAL_DUAL_MAP_ATTRIBUTE = "_convexlearn_primal_dual_map"


class Line(NamedTuple):
    """One row of a view. Strings are plain text, and may be empty."""

    heading: str
    formula: Formula
    label: str | Formula = ""


@dataclass(frozen=True, repr=False)
class View:
    """A problem as it would be printed in a textbook. Jupyter typesets it.

    Attributes
    ----------
    text : str
        The problem in Unicode, as `print` shows it.
    latex : str
        The problem as an `aligned` environment, for use in math mode.
    """

    text: str
    latex: str

    @classmethod
    def from_lines(cls, lines: list[Line]) -> View:
        """Return the view that aligns `lines` in three columns, with long sums wrapped."""
        wrapped = [row for line in lines for row in _wrap_sum(line)]
        return cls(_render_text(wrapped), _render_latex(wrapped))

    def __repr__(self) -> str:
        return self.text

    def _repr_latex_(self) -> str:
        return f"$${self.latex}$$"


def show(problem: cp.Problem, *, names: Mapping[str, Any] | None = None, values: bool = False) -> View:
    """Write out a problem from its expression tree, with symbols in place of data.

    Vectors are columns, ∘ multiplies entry by entry, and Σ without an index adds all entries. Subscripts
    count from 0 and slices exclude their end, as in Python.

    Parameters
    ----------
    problem : cvxpy.Problem
    names : dict, optional
        Maps a name to an array, a number, a variable, a parameter, a `Gram` or a `Function`. Arrays and numbers
        are matched by value. Other leaves appear under their own names, or under a conventional letter.
    values : bool, default=False
        Print the entries of the data and parameters. Vectors of more than 12 entries are abbreviated, and
        matrices of more than 12 rows or columns show only their shape, so large lazy data is never formed.

    Examples
    --------
    >>> alpha = cp.Variable(2, name="alpha")
    >>> y = cp.Constant([1, -1], name="y")
    >>> show(cp.Problem(cp.Maximize(cp.sum(alpha)), [alpha <= 1, (y @ alpha == 0).set_label("balance")]))
    maximise    Σα
    subject to  α ≤ 1
                yᵀα = 0   (balance)
    variables   α ∈ ℝ²
    data        y ∈ ℝ²
    """
    if not isinstance(problem, cp.Problem):
        raise TypeError(
            f"show takes a cvxpy.Problem, such as model.dual(X, y), but got {type(problem).__name__}."
        )
    roots = [problem.objective, *problem.constraints]
    if mapping := getattr(problem, PRIMAL_DUAL_MAP_ATTRIBUTE, None):
        # Letters are assigned at first use. Formatting the primal first gives both views the same letters.
        symbols = Symbols([mapping.primal.objective, *mapping.primal.constraints, *roots], names)
        build_problem_lines(mapping.primal, symbols, {})
        label_symbols = {x.name(): symbols.get_symbol(x) for x in mapping.primal.variables()}
        symbols.reset_usage()
    else:
        symbols, label_symbols = Symbols(roots, names), {}
    lines = build_problem_lines(problem, symbols, label_symbols)
    return View.from_lines(lines + build_legend_lines(symbols, values))


def build_problem_lines(
    problem: cp.Problem, symbols: Symbols, label_symbols: Mapping[str, Formula]
) -> list[Line]:
    """Return the lines of the objective and the constraints. Labels in `label_symbols` print as those symbols."""
    sense = "maximise" if isinstance(problem.objective, cp.Maximize) else "minimise"
    objective = Line(sense, format_expression(problem.objective.expr, symbols))
    mapping = getattr(problem, PRIMAL_DUAL_MAP_ATTRIBUTE, None)
    upper_bounds = mapping.upper_bounds if mapping else {}
    conditions = build_conditions(problem.constraints, symbols, problem.variables(), upper_bounds)
    return [
        objective,
        *add_heading("subject to", [(each.formula, each.format_label(label_symbols)) for each in conditions]),
    ]


def add_heading(heading: str, rows: Sequence[tuple[Formula, str | Formula]]) -> list[Line]:
    """Return a line for each pair of a formula and a label, with `heading` on the first."""
    return [Line("" if index else heading, *row) for index, row in enumerate(rows)]


def build_legend_lines(symbols: Symbols, values: bool = False) -> list[Line]:
    """Return the lines that declare every symbol formatted so far. Warn of entries of `names` that are not."""
    definitions = format_function_definitions(symbols)
    definitions += map(join_formulas, _group_by_width(format_abbreviations(symbols)))
    lines = add_heading("where", [(definition, "") for definition in definitions])
    for heading, declarations in format_declarations(symbols, values).items():
        lines += add_heading(heading, [(join_formulas(row), "") for row in _group_by_width(declarations)])
    if unused := symbols.list_unused_names():
        warnings.warn(
            f"The names {unused} match nothing in the problem. Arrays are matched by value, so name the array "
            "that CVXPY received, after any NumPy arithmetic.",
            stacklevel=3,
        )
    return lines


def _group_by_width(parts: Sequence[Formula]) -> list[list[Formula]]:
    """Split `parts` into rows of at most `MAX_FORMULA_WIDTH` characters, or of a single part."""
    rows: list[list[Formula]] = []
    width = 0
    for part in parts:
        part_width = MAX_FORMULA_WIDTH if "\n" in part.text else len(part.text)
        if not rows or width + part_width > MAX_FORMULA_WIDTH:
            rows.append([])
            width = 0
        rows[-1].append(part)
        width += part_width + 2
    return rows


def _wrap_sum(line: Line) -> Iterator[Line]:
    formula = line.formula
    if len(formula.text) <= MAX_FORMULA_WIDTH or not formula.terms:
        yield line
        return
    first, *others = (-term if formula.negative else term for term in formula.terms)
    for index, row in enumerate(_group_by_width([first.as_operand(), *map(format_signed_term, others)])):
        text, latex = " ".join(part.text for part in row), " ".join(part.latex for part in row)
        yield (
            Line("", Formula(f"  {text}", rf"\quad {latex}"))
            if index
            else line._replace(formula=Formula(text, latex))
        )


def _format_label(label: str | Formula) -> Formula:
    return format_text(label) if isinstance(label, str) else label.as_operand()


def _render_text(lines: list[Line]) -> str:
    heading_width = max(12, *(len(line.heading) + 2 for line in lines))
    formula_width = max((len(line.formula.as_operand().text) for line in lines if line.label), default=0)
    rows = []
    for heading, formula, label in lines:
        first, *matrix_rows = formula.as_operand().text.split("\n")
        rows.append(
            f"{heading:<{heading_width}}{first:<{formula_width}}   {_format_label(label).text}".rstrip()
        )
        rows += [" " * (heading_width + first.rfind("[") + 1) + row for row in matrix_rows]
    return "\n".join(rows)


def _render_latex(lines: list[Line]) -> str:
    rows = [
        f"& {format_text(heading).latex} && {formula.as_operand().latex} && {_format_label(label).latex}"
        for heading, formula, label in lines
    ]
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"
