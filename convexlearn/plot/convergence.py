"""Convergence plots: the primal and dual objectives, and the duality gap, by iteration."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from convexlearn.arrays import EPS, Floats
from convexlearn.certificates.report import KKTReport
from convexlearn.errors import NotCertifiedError
from convexlearn.estimators.base import BaseConvexEstimator
from convexlearn.plot.style import (
    BLUE,
    GRAY,
    ORANGE,
    Axes,
    add_legend,
    escape_label,
    get_axes,
    get_series_style,
)

_MAX_REFITS = 30
#: Above this many iterations, the horizontal axis is logarithmic.
_MAX_LINEAR_STEPS = 50


class _Trace(NamedTuple):
    steps: Floats
    primal: Floats
    dual: Floats
    gap: Floats
    solver: str


def objectives(
    model: BaseConvexEstimator,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    ax: Axes | None = None,
    **row_data: Any,
) -> Axes:
    """The primal objective P and the dual objective D over iterations. At each, D ≤ optimum ≤ P.

    Gradient descent and SGD record every step in `history_`. Under any other solver, a clone of the model is
    refitted up to 30 times with increasing `max_iter`, and each point is that fit's certificate.
    An iterate that violates a hard constraint has no P. The vertical axis excludes bounds far from the optimum.

    Parameters
    ----------
    model : convexlearn estimator
        It is not modified.
    X, y, sample_weight, **row_data
        As in `fit`. Omit them to draw a fitted model's own `history_`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    trace = _collect_trace(model, X, y, sample_weight, row_data)
    ax, has_markers = get_axes(ax), len(trace.steps) <= _MAX_LINEAR_STEPS
    ax.plot(trace.steps, trace.primal, color=BLUE, marker="o" * has_markers, markersize=4, label="primal")
    ax.plot(trace.steps, trace.dual, color=ORANGE, marker="^" * has_markers, markersize=4, label="dual")
    ax.fill_between(trace.steps, trace.dual, trace.primal, color=GRAY, alpha=0.2, linewidth=0, label="gap")
    values = np.concatenate([trace.primal, trace.dual])
    if len(values := values[np.isfinite(values)]):
        max_distance = max(10 * abs(values[-1]), float(np.median(np.abs(values - values[-1]))))
        low, high = np.clip(
            [values.min(), values.max()], values[-1] - max_distance, values[-1] + max_distance
        )
        if high - low > 1e-9 * max_distance:
            ax.set_ylim(low - (high - low) / 20, high + (high - low) / 20)
    return _format_axes(ax, trace, f"iteration of {trace.solver}", "objective")


def gap(
    model: BaseConvexEstimator,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    label: str | None = None,
    ax: Axes | None = None,
    **row_data: Any,
) -> Axes:
    """The relative gap (P − D) / |P| over iterations, on a logarithmic scale clipped at machine epsilon.

    Draw several models on one `ax` to compare their solvers.

    Parameters
    ----------
    model, X, y, sample_weight, ax, **row_data
        As in `objectives`.
    label : str, optional
        The curve's name in the legend. By default, the solver's.

    Returns
    -------
    matplotlib.axes.Axes
    """
    trace = _collect_trace(model, X, y, sample_weight, row_data)
    ax = get_axes(ax)
    name = escape_label(trace.solver if label is None else label)
    marker_interval = 1 if len(trace.steps) <= _MAX_LINEAR_STEPS else [-1]
    style = get_series_style(len(ax.lines))
    ax.semilogy(
        trace.steps, np.maximum(trace.gap, EPS), markersize=4, markevery=marker_interval, label=name, **style
    )
    return _format_axes(ax, trace, "iteration", "relative gap")


def _format_axes(ax: Axes, trace: _Trace, xlabel: str, ylabel: str) -> Axes:
    if trace.steps[-1] > _MAX_LINEAR_STEPS:
        # Linear below 1, so that step 0 can be drawn.
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.autoscale_view(scaley=False)
    if ax.get_xscale() == "linear":
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    add_legend(ax)
    return ax


def _collect_trace(model: Any, X: Any, y: Any, sample_weight: Any, row_data: dict[str, Any]) -> _Trace:
    if not isinstance(model, BaseConvexEstimator):
        raise TypeError(
            f"model must be a convexlearn estimator other than a ConvexEstimator, got {type(model)}."
        )
    if X is None:
        if y is not None or sample_weight is not None or row_data or not hasattr(model, "history_"):
            raise ValueError(
                "Pass the training data X and y. They are optional only if the model has history_."
            )
        return _read_history(model)

    def fit(max_iter: int | None) -> Any:
        return clone(model).set_params(max_iter=max_iter, verbose=False).fit(X, y, sample_weight, **row_data)

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        final_model = fit(model.max_iter)
        return (
            _read_history(final_model)
            if hasattr(final_model, "history_")
            else _trace_by_refitting(final_model, fit)
        )


def _read_history(model: Any) -> _Trace:
    steps, primal, gaps = (model.history_[name] for name in ("step", "objective", "gap"))
    return _Trace(steps, primal, primal - gaps * np.abs(primal), gaps, model.solver_)


def _trace_by_refitting(final_model: Any, fit: Callable[[int], Any]) -> _Trace:
    iteration_count = max(final_model.n_iter_, 1)
    limits = (
        np.arange(1, iteration_count + 1)
        if iteration_count <= _MAX_REFITS
        else np.geomspace(1, iteration_count, _MAX_REFITS).round()
    )
    reports = {}
    for limit in map(int, np.unique(limits)[:-1]):
        # A very small max_iter may produce no model. Skip that point.
        with suppress(NotCertifiedError):
            reports[limit] = fit(limit).kkt_
    reports[iteration_count] = final_model.kkt_
    primal, dual, gaps = np.array([_get_bounds(report) for report in reports.values()]).T
    return _Trace(np.array(list(reports)), primal, dual, gaps, final_model.solver_)


def _get_bounds(report: KKTReport) -> tuple[float, float, float]:
    """Return P, D and the gap. P and the gap are NaN for an infeasible iterate, which gives no upper bound."""
    if "primal_feasibility" in report.violated:
        return np.nan, report.dual_objective, np.nan
    return report.primal_objective, report.dual_objective, report.relative_gap
