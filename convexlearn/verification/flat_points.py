"""Complete a candidate to a primal-dual point of a flat view. No part that the candidate gives is replaced."""

from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Floats
from convexlearn.canonicalization.box_view import BoxView
from convexlearn.canonicalization.model import LinearFunction
from convexlearn.canonicalization.smooth_view import SmoothView
from convexlearn.estimators.custom_dual import compute_unit
from convexlearn.estimators.extraction import find_loss_variables
from convexlearn.pipeline.extraction import add_cancelling_parts, compute_total_unit, split_coefficients
from convexlearn.pipeline.storage import complete_point
from convexlearn.problems.box_qp import Point
from convexlearn.problems.canonical import Key
from convexlearn.problems.groups import find_groups, optimize_multipliers
from convexlearn.problems.smooth import SmoothPoint, SmoothProblem
from convexlearn.verification.candidates import CandidateCheck, UnverifiableError
from convexlearn.verification.other_multipliers import fit_other_multipliers

#: The limit on Newton steps for a missing intercept, and on the halvings of each step.
_MAX_INTERCEPT_STEPS = 50


def iterate_box_completions(check: CandidateCheck, view: BoxView) -> Iterator[tuple[BoxView, Point]]:
    """Yield the view that can represent the candidate, with each completion of the candidate in that view."""
    view, function = _select_view(view, check.candidate.function)
    problem, layout, w, beta = view.problem, view.layout, function.w, function.coefficients
    is_loss = find_loss_variables(check.task, check.form, view)
    has_dual_point = check.candidate.multipliers is not None or beta is not None
    # Whether w and the multipliers of the loss determine every other variable.
    is_determined = (
        is_loss.all()
        and not layout.is_stacked
        and find_groups(problem) is not None
        and (w is not None or problem.ridge[: problem.n_features].all())
    )

    z, values = np.clip(0.0, problem.lower, problem.upper), {}
    if not (has_dual_point and is_determined):
        z, values = check.reference.point.z, _get_reference_values(check)
        if layout.problem.gram is not None and layout.weights_key is not None:
            del values[layout.weights_key]  # Weights on a kernel follow from z.

    unit = _compute_function_unit(check, view, beta)
    if beta is not None:
        z = split_coefficients(view, unit * beta, z, is_loss)
    z = add_cancelling_parts(problem, view.from_canonical(check.index_multipliers(), z).z)
    if w is not None and layout.problem.gram is None and layout.weights_key is not None:
        values[layout.weights_key] = unit * w
    point = view.from_canonical(check.inverse.extend_values(values), z)._replace(z=z)
    if w is not None and layout.problem.gram is not None:
        point.theta[: problem.n_features] = unit * w / layout.gain

    fixed_columns = []
    if function.intercept is not None and layout.intercepts:
        fixed_columns.append(_set_intercept(view, point, function, unit))
    if check.unit_key is not None:
        fixed_columns.append(layout.columns[check.unit_key].start - layout.feature_count)
        point.theta[problem.n_features + fixed_columns[-1]] = unit
    yield view, optimize_multipliers(problem, point, fixed_columns) if is_determined else point
    if has_dual_point and not is_loss.all():
        # If the dual optimum is not unique, the reference's other multipliers need not match the candidate's.
        yield view, fit_other_multipliers(view, point, is_loss, keeps_coefficients=beta is not None)


def _select_view(view: BoxView, function: LinearFunction) -> tuple[BoxView, LinearFunction]:
    """Return a view with explicit weights if the function has them, and the function in that view's terms."""
    layout, matrix, w = view.layout, view.layout.matrix, function.w
    assert matrix is not None
    if np.any(function.intercept) and not layout.intercepts:
        raise UnverifiableError(f"The problem has no intercept, but b={function.intercept}.")
    if w is None:
        if matrix.is_implicit and layout.is_stacked and function.coefficients is not None:
            w = matrix.get_features().multiply_transpose(function.coefficients)
            return view, function._replace(w=w, coefficients=None)
        return view, function
    if w.ndim > 1:
        raise ValueError(f"w must be one vector, but it has shape {w.shape}.")
    features = layout.problem.features
    if matrix.is_implicit:
        features = None if layout.is_stacked else matrix.source.gram.matrix.get_explicit_features(len(w))
    if features is None:
        raise ValueError(f"The kernel has no {len(w)} explicit features, so give multipliers instead of w.")
    feature_count = matrix.shape[1] if layout.is_stacked else features.shape[1]
    if len(w) != feature_count:
        raise ValueError(f"w has {len(w)} entries, but the kernel has {feature_count} explicit features.")
    return BoxView.from_features(layout, features, function.center), function


def _get_reference_values(check: CandidateCheck) -> dict[Key, Floats]:
    """Return the primal variables of the reference solution, by block."""
    view = check.reference.view
    assert isinstance(view, BoxView)
    values = view.to_canonical(check.reference.point).values
    return {key: values[key] for key in view.layout.columns}


def _compute_function_unit(check: CandidateCheck, view: BoxView, beta: Floats | None) -> float:
    """Return the factor from the decision function to the problem's variables, such as rho in a nu-SVM."""
    if check.is_custom:
        return compute_unit(check.task, check.reference, check.is_regression)
    if check.unit_key is None:
        return 1.0
    if beta is not None:
        return compute_total_unit(view, beta, check.unit_key)
    return max(float(_get_reference_values(check)[check.unit_key][0]), 0.0) or 1.0


def _set_intercept(view: BoxView, point: Point, function: LinearFunction, unit: float) -> int:
    """Write the function's intercept into `point`, and return the index of the equality that holds it."""
    feature_count = view.problem.n_features
    w = view.get_weights(point) / unit if feature_count else None
    intercept = unit * function._replace(w=w).get_intercept(view.center)
    (column, ratio), *others = view.layout.intercepts.items()
    multipliers = point.theta[feature_count:]
    multipliers[column] = (intercept - sum(factor * multipliers[other] for other, factor in others)) / ratio
    return column


def complete_smooth_point(check: CandidateCheck, view: SmoothView) -> SmoothPoint:
    """Return the candidate's point. Where it has no multipliers, the certificate derives them from w and b."""
    problem, function = view.problem, check.candidate.function
    row_count, output_count = problem.features.shape[0], view.matrix.output_count
    slopes, z = None, None
    if problem.side is not None:
        _, slopes, z = complete_point(view, check.reference.point, check.tol)
    if check.candidate.multipliers is not None:
        slopes = (check.index_multipliers().values[view.loss_key] * view.row_scale).reshape(row_count, -1)
    elif function.coefficients is not None:
        slopes = -function.coefficients.reshape(row_count, -1)

    if function.w is not None:
        expected_shape = (problem.features.shape[1], output_count)[: 1 + (output_count > 1)]
        if function.w.shape != expected_shape:
            raise ValueError(
                f"w has shape {function.w.shape}, but the problem's w has shape {expected_shape}."
            )
        w = function.w
    elif problem.ridge and problem.side is None and not problem.lasso:
        assert slopes is not None
        w = -view.gain * problem.multiply_transpose(slopes)[1:] / problem.ridge
    else:
        w = view.gain * check.reference.point.theta[1:]

    if function.intercept is not None:
        if np.size(function.intercept) != output_count:
            raise ValueError(
                f"b has {np.size(function.intercept)} entries, but the problem's b has {output_count}."
            )
        return SmoothPoint(view.build_theta(function._replace(w=w)), slopes, z)
    theta = view.build_theta(LinearFunction(w, np.zeros(output_count), view.center))
    theta[0] = _fit_intercept(problem, theta) if problem.side is None else check.reference.point.theta[0]
    return SmoothPoint(theta, slopes, z)


def _fit_intercept(problem: SmoothProblem, theta: Floats) -> Floats:
    """Return the intercept that minimizes the loss at these weights, by Newton's method."""
    point, step = problem.evaluate(theta), np.zeros(theta.shape)
    step[0] = problem.loss.fit_constant() - point.scores.mean(axis=0)
    point = problem.evaluate(theta + step)
    for _ in range(_MAX_INTERCEPT_STEPS):
        step[0] = point.compute_intercept_step(point.expansion.slopes.sum(axis=0))
        trials = (point.move_by(step, step[:1], 0.5**halvings) for halvings in range(_MAX_INTERCEPT_STEPS))
        if (better := next((trial for trial in trials if trial.value < point.value), None)) is None:
            break
        point = better
    return point.theta[0]
