"""Plots of the tables that `path`, `structural_risk_minimisation` and `compare` return."""

from typing import Any

import numpy as np

from convexlearn.arrays import EPS, Floats
from convexlearn.estimators.parameters import check_choice
from convexlearn.estimators.solution import Role
from convexlearn.model_selection.compare import Comparison
from convexlearn.model_selection.paths import PathTable
from convexlearn.plot.style import COLOURS, GRAY, Axes, add_legend, escape_label, get_axes, get_series_style
from convexlearn.table import Table
from convexlearn.theory.risk import empirical_risk
from convexlearn.theory.selection import Selection

_AXIS_LABELS = {
    "time": "seconds",
    "raw gap": "relative gap of the solver's own answer",
    "final gap": "relative gap",
}


def path(table: PathTable, *, show: str = "auto", ax: Axes | None = None) -> Axes:
    """The regularization path: how the optimum changes with C.

    Parameters
    ----------
    table : Table
        The result of `convexlearn.path`.
    show : "auto", "coefficients", "support vectors", "margin" or "objective"
        "coefficients" needs a linear model, and labels the seven of largest magnitude. With several classes it
        draws the norm of each column's coefficients. "support vectors" counts them by role. "auto" is the
        first for a linear model, and otherwise the second.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(table, PathTable):
        raise TypeError(f"plot.path takes the result of convexlearn.path, but got {type(table).__name__}.")
    if not len(table) or np.isinf(table["C"]).any():
        raise ValueError(
            "The logarithmic axis requires finite values of C. Slice the table to drop the others."
        )
    order = np.argsort(table["C"])
    models, C = [table.models[k] for k in order], table["C"][order]
    has_support = hasattr(models[0], "support_")
    is_linear = not has_support or (models[0].kernel_.name == "linear" and hasattr(models[0], "coef_"))
    choices = ["coefficients"] * is_linear + ["support vectors"] * has_support + ["margin", "objective"]
    show = choices[0] if show == "auto" else check_choice(show, "For this model, show", choices)

    ax = get_axes(ax)
    if show == "coefficients":
        _draw_coefficients(ax, C, models)
    elif show == "support vectors":
        for k, name in enumerate([show, Role.AT_BOUND.value, Role.ON_MARGIN.value]):
            ax.plot(C, table[name][order], label=name, markersize=4, **get_series_style(k))
        ax.set_ylabel("rows")
    else:
        ax.semilogy(C, table[show][order], markersize=4, **get_series_style(0))
        ax.set_ylabel("margin 2/‖w‖" if show == "margin" else show)
    if show in ("coefficients", "support vectors"):
        add_legend(ax)
    ax.set(xscale="log", xlabel="C")
    return ax


def _draw_coefficients(ax: Axes, C: Floats, models: list[Any]) -> None:
    w = np.array([model.coef_ for model in models])
    ax.set_ylabel("coefficient" if w.shape[1] == 1 else "norm of the column's coefficients")
    w = w[:, 0] if w.shape[1] == 1 else np.linalg.norm(w, axis=1)
    names = getattr(models[0], "feature_names_in_", None)
    columns_by_magnitude = np.argsort(-np.abs(w).max(axis=0), kind="stable")
    for k, column in enumerate(columns_by_magnitude[: len(COLOURS)]):
        label = f"column {column}" if names is None else escape_label(names[column])
        ax.plot(C, w[:, column], label=label, markersize=3, **get_series_style(k))
    if len(other_columns := columns_by_magnitude[len(COLOURS) :]):
        # Draw one NaN-separated line: one artist for each of thousands of columns would take minutes.
        y_values = np.vstack([w[:, other_columns], np.full(len(other_columns), np.nan)]).T.ravel()
        x_values = np.tile(np.append(C, np.nan), len(other_columns))
        ax.plot(x_values, y_values, color=GRAY, linewidth=0.6, zorder=1, label=f"{len(other_columns):,} more")


def structural_risk(
    selection: Selection,
    X_test: Any = None,
    y_test: Any = None,
    sample_weight: Any = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The empirical risk, the confidence term and their sum, the bound, along nested classes.

    A class with h > n has no bound, and so no point on the last two curves.

    Parameters
    ----------
    selection : Selection
        The result of `theory.structural_risk_minimisation`.
    X_test, y_test, sample_weight : optional
        Held-out rows, on which each model's risk is estimated and drawn too.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(selection, Selection):
        raise TypeError(
            "plot.structural_risk takes the result of theory.structural_risk_minimisation, "
            f"but got {type(selection).__name__}."
        )
    table, best_index = selection.table, selection.best_index
    curves = {"bound": table["bound"], "confidence term": table["confidence"]}
    curves["empirical risk"] = table["empirical_risk"]
    if X_test is not None and y_test is not None:
        risks = [empirical_risk(m, X_test, y_test, sample_weight=sample_weight) for m in selection.models]
        curves["held-out risk"] = np.array(risks)
    elif any(value is not None for value in (X_test, y_test, sample_weight)):
        raise ValueError("The held-out risk requires both X_test and y_test.")

    ax = get_axes(ax)
    for k, (label, values) in enumerate(curves.items()):
        ax.plot(values, label=label, markersize=5, **get_series_style(k))
    ax.axvline(best_index, color="black", linestyle="dashed", linewidth=0.8, zorder=0, label="chosen")
    ax.set_xticks(range(len(table)), [f"{h:g}" for h in table["h"]])
    ax.set(xlabel="capacity h of each class, in the order given", ylabel="chance of error")
    add_legend(ax)
    return ax


def comparison(table: Table, *, show: str = "time", ax: Axes | None = None) -> Axes:
    """The time or gap of each form and solver, on a logarithmic scale. An uncertified row gets text instead.

    Parameters
    ----------
    table : Table
        The result of `compare`.
    show : "time", "raw gap" or "final gap"
        Gaps are clipped at machine epsilon.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(table, Comparison):
        raise TypeError("plot.comparison takes the result of convexlearn.compare.")
    check_choice(show, "show", _AXIS_LABELS)
    ax = get_axes(ax)
    for index, row in enumerate(table):
        if row["reason"]:
            ax.text(
                0.02, index, "not certified", transform=ax.get_yaxis_transform(), va="center", color="0.3"
            )
        else:
            ax.plot(max(row[show], EPS), index, markersize=7, **get_series_style(row["form"] == "primal"))
    ax.set_yticks(range(len(table)), [escape_label(f"{row['solver']}, {row['form']}") for row in table])
    ax.set(xscale="log", xlabel=_AXIS_LABELS[show], ylabel="solver, form", ylim=(len(table) - 0.5, -0.5))
    ax.tick_params(which="minor", labelbottom=False)
    if ax.lines:
        low, high = np.log10(ax.get_xlim())
        ax.set_xlim(10 ** np.floor(low), 10 ** np.ceil(high))
    ax.grid(color="0.9")
    return ax
