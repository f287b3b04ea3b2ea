"""The complementary slackness plot, for any number of features."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from convexlearn.estimators.solution import Role
from convexlearn.estimators.wrappers import get_final_estimator
from convexlearn.plot import inspection
from convexlearn.plot.style import BLUE, GRAY, GREEN, ORANGE, Axes, add_legend, get_axes
from convexlearn.theory.inspection import get_epsilon

_ROLE_STYLES = {
    Role.NOT_SUPPORT: {"color": GRAY, "marker": "."},
    Role.AT_BOUND: {"color": ORANGE, "marker": "s"},
    Role.ON_MARGIN: {"color": BLUE, "marker": "o"},
    Role.OFF_MARGIN: {"color": GREEN, "marker": "^"},
}


def slackness(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    pair: Any = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Each training row's multiplier against its margin y f(x), or for a regression its residual y − f(x).

    At the optimum of a soft margin every row lies on one step: α = C where y f(x) < 1, α = 0 where
    y f(x) > 1, and anywhere between only where y f(x) = 1. A tube has two steps, at ±ε, and a squared loss a
    slope. A `RobustSVC`'s step is further right by r‖w‖. A `NuSVC`'s α is divided by ρ, as its f is.

    Parameters
    ----------
    model : fitted convexlearn kernel machine, or a pipeline or a search that ends in one
    X, y, sample_weight
        The training data. Each multiplier is divided by its row's weight, so that the rows share a step.
    pair : tuple of two labels, optional
        With more than two classes, the one problem to draw. By default all are overlaid.
    legend : bool
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    model = inspection.get_best_estimator(model)
    pairs = inspection.select_pairs(model, pair)
    solutions = inspection.get_solutions(model, X, pairs)
    if not solutions:
        raise ValueError(
            f"plot.slackness requires one of convexlearn's kernel machines, got {type(get_final_estimator(model))}."
        )
    y, weight = inspection.encode_targets(model, X, y, sample_weight)
    pair_points = []
    for classes, solution, f in zip(
        pairs, solutions, inspection.compute_scores(model, X, pairs), strict=True
    ):
        rows = (weight > 0) & (np.isin(y, classes) if classes else True)
        sign = np.where(y == classes[1], 1, -1) if classes else 1
        beta = np.bincount(solution.support, solution.dual_coef, solution.n_rows)
        margin = y - f if is_regressor(model) else sign * f
        pair_points.append((margin[rows], (sign * beta)[rows] / weight[rows], solution.roles[rows]))
    margins, multipliers, roles = map(np.concatenate, zip(*pair_points, strict=True))

    ax = get_axes(ax)
    for role, style in _ROLE_STYLES.items():
        if (mask := roles == role).any():
            label = f"{role} ({mask.sum():,})"
            ax.scatter(margins[mask], multipliers[mask], s=20, alpha=0.8, label=label, **style)
    xlabel, ylabel, thresholds = _get_labels_and_thresholds(model)
    for threshold in thresholds:
        ax.axvline(threshold, color="black", linestyle="dashed", linewidth=0.8, zorder=0)
    ax.set(xlabel=xlabel, ylabel=ylabel if sample_weight is None else f"{ylabel}, per unit of weight")
    if legend:
        add_legend(ax)
    return ax


def _get_labels_and_thresholds(model: Any) -> tuple[str, str, list[float]]:
    """Return the axis labels, and the horizontal positions at which a row's constraint is active."""
    if is_classifier(model):
        return "margin y f(x)", "multiplier α", [1]
    if not is_regressor(model):
        return "f(x)", "multiplier α", [0]
    epsilon = get_epsilon(model)
    if epsilon is None:
        return "residual y − f(x)", "multiplier", [0]
    return "residual y − f(x)", "multiplier α − α*", [-epsilon, epsilon]
