"""Certify a candidate solution of a task, in a flat view or in its cone program."""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Floats
from convexlearn.canonicalization.box_view import BoxView
from convexlearn.canonicalization.conic import ConicForm
from convexlearn.certificates.report import KKTReport
from convexlearn.estimators.custom_dual import build_primal_bound, compute_unit, embed_dual
from convexlearn.estimators.extraction import label_report, report_custom_dual
from convexlearn.estimators.linearization import certify_variables, linearize_primal
from convexlearn.kernels.definiteness import check_support_convexity
from convexlearn.pipeline.conic_completion import certify_stored_solution
from convexlearn.pipeline.driver import iterate_flat_views
from convexlearn.pipeline.extraction import split_coefficients
from convexlearn.pipeline.solve import solve
from convexlearn.pipeline.stored_solution import certify_given_point, select_best_report
from convexlearn.verification.candidates import CandidateCheck, UnverifiableError
from convexlearn.verification.flat_points import complete_smooth_point, iterate_box_completions


@np.errstate(all="ignore")  # A diverged candidate fails, and needs no warning.
def certify_candidate(check: CandidateCheck) -> KKTReport:
    """Return the certificate of the candidate, in the view in which `fit` certifies the task."""
    view = next(iterate_flat_views(check.canonical), None)
    may_fall_back = not check.task.instance.formulation.is_template
    if view is None or (may_fall_back and isinstance(check.reference.view, ConicForm)):
        _validate_conic_candidate(check)
        return _certify_conic_dual(check) if check.is_custom else _certify_conic_primal(check)
    completions = (
        iterate_box_completions(check, view)
        if isinstance(view, BoxView)
        else [(view, complete_smooth_point(check, view))]
    )
    return select_best_report(
        label_report(check.task, check.form, view, certify_given_point(view, point, check.tol))
        for view, point in completions
    )


def _validate_conic_candidate(check: CandidateCheck) -> None:
    (function, multipliers), Phi = check.candidate, check.task.instance.K.features
    if function.w is not None and Phi.is_implicit:
        raise ValueError("The problem has no explicit features, so give multipliers instead of w.")
    if not all(
        part is None or np.isfinite(part).all() for part in (*function, *(multipliers or {}).values())
    ):
        raise UnverifiableError("The candidate contains NaN or infinity.")


def _certify_conic_primal(check: CandidateCheck) -> KKTReport:
    """Overwrite the reference solution in the primal's variables with the candidate, and certify that."""
    task, form, function = check.task, check.reference.view, check.candidate.function
    assert isinstance(form, ConicForm)
    Phi, beta, multipliers = task.instance.K.features, function.coefficients, check.candidate.multipliers
    w, b = form.problem.var_dict["w"], form.problem.var_dict["b"]
    if beta is not None and Phi.is_implicit:
        w.value = Phi.matrix.multiply_transpose(beta)
    elif beta is not None:
        multipliers = _convert_to_multipliers(check, beta)
    if function.w is not None:
        if function.w.shape != w.shape:
            raise ValueError(f"w has shape {function.w.shape}, but the problem's w has shape {w.shape}.")
        w.value = function.w
    if function.intercept is not None:
        intercept = function._replace(w=w.value).get_intercept()
        if b.size > 1 and not getattr(task.instance.formulation, "restricts_intercept", False):
            # A softmax is invariant to this shift, after which the reference's epigraph variables still apply.
            intercept = intercept - np.mean(intercept) + np.mean(b.value)
        b.value = np.reshape(intercept, b.shape)

    report = certify_variables(task, form, check.tol, multipliers or {})
    if not multipliers and np.isfinite(report.dual_objective):
        # Residuals against the reference's multipliers measure the distance from it. Only the gap judges w and b.
        report = replace(
            report,
            stationarity=min(report.stationarity, report.relative_gap),
            complementarity=min(report.complementarity, report.relative_gap),
        )
    if beta is not None:
        shift = check_support_convexity(task.instance.K.matrix, beta, report.primal_objective)
        report = replace(report, diagonal_shift=shift)
    return label_report(task, "primal", form, report)


def _convert_to_multipliers(check: CandidateCheck, beta: Floats) -> dict[str, Floats]:
    """Return the multipliers of the learner's own constraints that give the coefficients β."""
    formulation = check.task.instance.formulation
    if not formulation.multipliers:
        raise ValueError(f"The {formulation.title} has no multiplier for each row, so give only w and b.")
    _, view, point = linearize_primal(check.task)
    z = split_coefficients(view, beta, point.z, view.layout.data_scale != 0)
    values, keys = view.to_canonical(point._replace(z=z)).values, check.task.find_keys("primal")
    return {name: values[keys[name]] for name in formulation.multipliers}


def _certify_conic_dual(check: CandidateCheck) -> KKTReport:
    """Certify a candidate for a user-defined dual. Its primal objective is the value of `build_primal_bound`."""
    task, reference, function = check.task, check.reference, check.candidate.function
    report, Phi = report_custom_dual(task, reference), task.instance.K.features
    _, view, point = embed_dual(task, reference)
    unit = compute_unit(task, reference, check.is_regression)
    beta, w = function.coefficients, function.w
    if w is not None and w.shape != Phi.shape[1:]:
        raise ValueError(f"w has shape {w.shape}, but the problem's w has shape {Phi.shape[1:]}.")
    if check.candidate.multipliers is not None:
        report, scaled_beta = _certify_dual_variables(check)
        if not report.ok:
            return report
        beta = scaled_beta / unit
    elif beta is None:
        assert w is not None
        beta = np.linalg.lstsq(Phi.matrix.take(np.arange(Phi.shape[0])).T, w)[0]

    if function.intercept is None:
        intercept = view.get_function(point).get_intercept()
    else:
        intercept = unit * function.get_intercept()
    bound = solve(build_primal_bound(task, view, unit * beta, intercept), tol=min(check.tol, 1e-6) / 10)
    primal, dual = -bound.kkt.dual_objective, report.dual_objective
    gap = max(primal - dual, 0.0) / (max(abs(primal), abs(dual)) or 1.0)
    stationarity = 0.0
    if w is not None:
        stationarity = float(
            np.linalg.norm(w - Phi.matrix.multiply_transpose(beta)) / (np.linalg.norm(w) or 1)
        )
    return replace(
        report,
        primal_objective=primal,
        relative_gap=gap,
        complementarity=gap,
        stationarity=stationarity,
        worst_rows=(),
    )


def _certify_dual_variables(check: CandidateCheck) -> tuple[KKTReport, Floats]:
    """Return the report on the candidate's values of a user-defined dual's variables, and the β that they give."""
    task, reference, form = check.task, check.reference, check.reference.view
    assert isinstance(form, ConicForm) and check.candidate.multipliers is not None
    for name, variable in form.problem.var_dict.items():
        # Unlike `value`, this accepts values that violate the variable's attributes.
        variable.save_value(check.candidate.multipliers[name])
    _, report = certify_stored_solution(form, check.tol, [name for name, _, _ in form.stated])
    beta = np.zeros(len(task.rows))
    if report.ok:
        _, view, point = embed_dual(task, reference)
        beta = view.compute_coefficients(point.z)
    form.store(reference.point)
    return report_custom_dual(task, replace(reference, report=report)), beta
