"""Plots of a fitted function: a decision boundary for two features, or a regression tube for one."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_regressor
from sklearn.utils import get_tags

from convexlearn.arrays import Floats
from convexlearn.estimators.solution import Role, Solution
from convexlearn.estimators.wrappers import get_final_estimator
from convexlearn.kernels.validation import check_rows
from convexlearn.plot import inspection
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
from convexlearn.theory.inspection import get_epsilon

_GRID_SIZE = 400
#: In order of precedence, for a row that has different roles in different class pairs.
_ROLE_STYLES = {
    Role.AT_BOUND: {"marker": "s", "edgecolors": "0.35", "linewidths": 0.8, "s": 80},
    Role.ON_MARGIN: {"marker": "o", "edgecolors": "black", "linewidths": 1.4, "s": 130},
    Role.OFF_MARGIN: {"marker": "o", "edgecolors": GRAY, "linewidths": 0.6, "s": 80},
}
_ROLES_REMEDY = ", or roles=False"


def boundary(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    pair: Any = None,
    roles: bool = True,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """A classifier's boundary f(x) = 0 in the plane, with an SVM's margins f(x) = ±1 and support vectors.

    A circle marks a support vector on the margin (0 < α < C), and a square one at the bound (α = C).
    With several classes it shows each predicted region. A row at the bound in any pair gets a square.

    Parameters
    ----------
    model : fitted classifier or one-class model, or a pipeline or a search that ends in one
    X : array-like or data frame of shape (n, 2)
        The rows to draw. A frame's column names label the axes.
    y, sample_weight : array-like of shape (n,), optional
        Their labels, and their weights, which set the markers' areas.
    pair : tuple of two labels, optional
        With more than two classes, the one problem to draw, with its margins.
    roles : bool
        Whether to mark the support vectors, for which X must be the training data.
    legend : bool
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import convexlearn as cl
    >>> X, y = [[3, 3], [4, 3], [1, 1]], ["yes", "yes", "no"]
    >>> ax = cl.plot.boundary(cl.HardMarginSVC(kernel="linear").fit(X, y), X, y)
    >>> ax.get_legend_handles_labels()[1]
    ['no', 'yes', 'boundary', 'margins', 'on the margin']
    """
    if is_regressor(model):
        raise ValueError("A regressor has no decision boundary. Draw it with plot.tube.")
    model = inspection.get_best_estimator(model)
    points, names = _get_coordinates(model, X, "plot.boundary", ["x₁", "x₂"])
    codes, weight = inspection.encode_targets(model, X, y, sample_weight)
    pairs = inspection.select_pairs(model, pair)
    solutions = inspection.get_solutions(model, X, pairs, _ROLES_REMEDY) if roles else []
    grid = np.meshgrid(*(_build_grid_axis(column, 0.1) for column in points.T))
    grid_rows = _build_rows_like(X, [coordinate.ravel() for coordinate in grid])
    classes = np.asarray(getattr(model, "classes_", ["rows"]))
    class_indices: tuple[int, ...]
    if len(pairs) == 1:
        class_indices, grid_values = pairs[0] or (0,), inspection.compute_scores(model, grid_rows, pairs)[0]
    else:
        class_indices = tuple(range(len(classes)))
        grid_values = classes.searchsorted(model.predict(grid_rows))
    grid_values = grid_values.reshape(_GRID_SIZE, _GRID_SIZE)

    ax = get_axes(ax)
    for k in class_indices:
        _draw_rows(ax, points, weight, codes == k, label=escape_label(classes[k]), **get_series_style(k))
    if len(pairs) == 1:
        _draw_binary_regions(
            ax,
            grid,
            grid_values,
            class_indices,
            has_margins=len(class_indices) == 2 and hasattr(get_final_estimator(model), "support_"),
        )
    else:
        for k in class_indices:
            region = grid_values == k
            ax.contourf(*grid, region, [0.5, 1.5], colors=[get_series_style(k)["color"]], alpha=0.13)
            ax.contour(*grid, region, [0.5], colors="black", linewidths=0.8)
    return _draw_roles_and_labels(ax, points, solutions, names, legend)


def tube(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    roles: bool = True,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """A regression f(x) on one column, with its tube f(x) ± ε if it has one, and its support vectors.

    A circle marks a support vector on the tube's edge, and a square one at the bound, which may lie outside.

    Parameters
    ----------
    model : fitted regressor, or a pipeline or a search that ends in one
    X : array-like or data frame of shape (n, 1)
    y, sample_weight, roles, legend, ax
        As in `boundary`. A series' name labels the vertical axis.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not is_regressor(model):
        raise ValueError("Only a regressor has a tube. Draw a classifier with plot.boundary.")
    model = inspection.get_best_estimator(model)
    points, names = _get_coordinates(model, X, "plot.tube", ["x"])
    values, weight = inspection.encode_targets(model, X, y, sample_weight)
    solutions = inspection.get_solutions(model, X, [None], _ROLES_REMEDY) if roles else []
    x_grid = _build_grid_axis(points[:, 0], 0.03)
    f, epsilon = model.predict(_build_rows_like(X, [x_grid])), get_epsilon(model)
    points = np.column_stack([points, values])

    ax = get_axes(ax)
    _draw_rows(ax, points, weight, weight > 0, label="rows", color=BLUE)
    ax.plot(x_grid, f, color="black", label="f(x)")
    if epsilon:
        label = f"tube, ε = {epsilon:.3g}"
        ax.fill_between(x_grid, f - epsilon, f + epsilon, color=ORANGE, alpha=0.3, linewidth=0, label=label)
    ax.set_xlim(x_grid[0], x_grid[-1])
    return _draw_roles_and_labels(ax, points, solutions, [*names, getattr(y, "name", None) or "y"], legend)


def _get_coordinates(model: Any, X: Any, caller: str, default_names: list[str]) -> tuple[Floats, list[Any]]:
    points, remedy = check_rows(X), "plot.slackness shows an SVM in any number of dimensions."
    if get_tags(model).input_tags.pairwise:
        raise ValueError(
            f"{caller} does not support a precomputed kernel, which has no coordinates. {remedy}"
        )
    if points.shape[1] != len(default_names):
        expected = "one column" if len(default_names) == 1 else "two columns"
        raise ValueError(f"{caller} requires X with {expected}, got {points.shape[1]}. {remedy}")
    return points.toarray() if sp.issparse(points) else points, list(getattr(X, "columns", default_names))


def _build_grid_axis(values: Floats, padding: float) -> Floats:
    extension = padding * (np.ptp(values) or max(abs(values[0]), 1))
    return np.linspace(values.min() - extension, values.max() + extension, _GRID_SIZE)


def _build_rows_like(X: Any, columns: list[Floats]) -> Any:
    """Return rows in the same container type as X, because a model fitted on a frame expects its column names."""
    return (
        type(X)(dict(zip(X.columns, columns, strict=True)))
        if hasattr(X, "columns")
        else np.column_stack(columns)
    )


def _draw_rows(ax: Axes, points: Floats, weight: Floats, mask: Any, **style: Any) -> None:
    areas = np.clip(2500 / len(points), 14, 40) * weight / weight[weight > 0].mean()
    mask = mask & (weight > 0)
    if mask.any():
        ax.scatter(*points[mask].T, s=areas[mask], linewidths=0, zorder=3, **style)


def _draw_binary_regions(ax: Axes, grid: Any, f: Floats, classes: tuple[int, ...], has_margins: bool) -> None:
    """Fill the regions f < 0 and f > 0, or only f > 0 for a one-class model, and draw the level lines."""
    max_level = np.abs(f).max() + 1
    levels = [-max_level, 0, max_level][-len(classes) - 1 :]
    ax.contourf(*grid, f, levels, colors=[get_series_style(k)["color"] for k in classes], alpha=0.13)
    lines = [("boundary", [0], "solid", 1.5), ("margins", [-1, 1], "dashed", 0.8)]
    for label, line_levels, linestyle, width in lines[: 1 + has_margins]:
        ax.contour(*grid, f, line_levels, colors="black", linestyles=linestyle, linewidths=width)
        # Contours create no legend entry, so add a proxy artist.
        ax.plot([], [], color="black", linestyle=linestyle, linewidth=width, label=label)


def _draw_roles_and_labels(
    ax: Axes, points: Floats, solutions: list[Solution], names: list[Any], legend: bool
) -> Axes:
    roles, unmarked = [solution.roles for solution in solutions], np.ones(len(points), bool)
    for role, style in _ROLE_STYLES.items():
        mask = unmarked & np.any([pair_roles == role for pair_roles in roles], axis=0)
        unmarked &= ~mask
        if mask.any():
            ax.scatter(*points[mask].T, facecolors="none", label=role.value, zorder=4, **style)
    ax.set(xlabel=escape_label(names[0]), ylabel=escape_label(names[1]))
    if legend:
        add_legend(ax)
    return ax
