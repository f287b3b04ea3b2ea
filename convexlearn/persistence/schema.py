"""The schema of model.json, and its conversion to and from a fitted model. docs/saving.md specifies it.

Every key is listed explicitly, so that renaming an attribute cannot silently change the file format.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from convexlearn.certificates.report import KKTReport, RowViolation
from convexlearn.estimators.least_squares_svm import LSSVC, LSSVR
from convexlearn.estimators.linear import LinearRegression, LogisticRegression, Perceptron
from convexlearn.estimators.nu_svm import NuSVC, NuSVR, OneClassSVM
from convexlearn.estimators.predictor import Expansion, LinearTerm, Predictor
from convexlearn.estimators.robust_svm import RobustSVC
from convexlearn.estimators.solution import LinearSolution, Solution
from convexlearn.estimators.svm import SVC, SVR, HardMarginSVC, HardTubeSVR
from convexlearn.kernels.functions import KERNEL_NAMES, Kernel, unwrap_kernel
from convexlearn.kernels.validation import is_lazy

LEARNERS: dict[str, Any] = {
    "HardMarginSVC": HardMarginSVC,
    "HardTubeSVR": HardTubeSVR,
    "LSSVC": LSSVC,
    "LSSVR": LSSVR,
    "LinearRegression": LinearRegression,
    "LogisticRegression": LogisticRegression,
    "NuSVC": NuSVC,
    "NuSVR": NuSVR,
    "OneClassSVM": OneClassSVM,
    "Perceptron": Perceptron,
    "RobustSVC": RobustSVC,
    "SVC": SVC,
    "SVR": SVR,
}


def _map_fields(names: str, **renamed: str) -> dict[str, str]:
    """Map each JSON key to its attribute. The space-separated `names` are both key and attribute."""
    return {name: name for name in names.split()} | renamed


_ATTRIBUTES = _map_fields(
    "n_features_in_ feature_names_in_ classes_ coef_ intercept_ intercept_interval_ margin_ support_ "
    "support_vectors_ n_support_ dual_coef_ rho_ epsilon_ offset_ history_ mistakes_ mistake_bound_ "
    "solver_ form_ n_iter_",
    boundary_width="boundary_width_",
    radius_by_row="radius_by_row_",
)
_KERNEL = _map_fields("name gamma degree coef0 clipped")
_PLANES = _map_fields("outputs weights centre")
_EXPANSION = _map_fields("outputs start stop coefficients")
_SOLUTION = _map_fields(
    "n_rows support dual_coef squared_norm intercept intercept_interval centred_intercept "
    "shadow_prices levels form solver n_iter raw_gap",
    w="stored_w",
    centre="stored_center",
    multipliers="support_multipliers",
    slacks="support_slacks",
    roles="support_roles",
)
_STEPS = _map_fields("history mistakes mistake_bound")
_CERTIFICATE = _map_fields(
    "primal_objective dual_objective relative_gap stationarity primal_feasibility dual_feasibility "
    "complementarity tol problem unverifiable diagonal_shift"
)
_VIOLATION = _map_fields("row condition size constraint")


def serialize_model(model: Any, encode: Callable[[Any], Any]) -> dict[str, Any]:
    """Return the JSON document for a fitted model."""
    learner = _get_learner_name(model)

    def write_fields(source: Any, fields: Mapping[str, str]) -> dict[str, Any]:
        return {name: encode(getattr(source, attribute)) for name, attribute in fields.items()}

    def write_problem(pair: Any, solution: Solution) -> dict[str, Any]:
        worst_rows = [write_fields(violation, _VIOLATION) for violation in solution.kkt.worst_rows]
        return {
            "classes": None if pair is None else list(pair),
            "solution": write_fields(solution, _SOLUTION),
            "steps": write_fields(solution, _STEPS) if isinstance(solution, LinearSolution) else None,
            "certificate": write_fields(solution.kkt, _CERTIFICATE),
            "worst_rows": worst_rows,
        }

    # Dask arrays are not stored. Only linear models reference them, and those predict from w.
    state = {name: np.empty((0, 0)) if is_lazy(value) else value for name, value in vars(model).items()}
    predictor = model.predictor_
    return {
        "learner": learner,
        "parameters": {name: encode(value) for name, value in model.get_params(deep=False).items()},
        "attributes": {name: encode(state[key]) for name, key in _ATTRIBUTES.items() if key in state},
        "kernel": write_fields(predictor.kernel, _KERNEL),
        "intercepts": encode(predictor.intercepts),
        "planes": [write_fields(planes, _PLANES) for planes in predictor.linear_terms],
        "basis": encode(predictor.basis),
        "expansions": [write_fields(expansion, _EXPANSION) for expansion in predictor.expansions],
        "problems": [write_problem(*item) for item in model.solutions_.items()],
    }


def _get_learner_name(model: Any) -> str:
    """Return the key of `model` in LEARNERS, or raise `ValueError` if it cannot be saved."""
    name = next((name for name, learner in LEARNERS.items() if type(model) is learner), None)
    if name is None:
        raise ValueError(
            f"A {type(model).__name__} cannot be saved: a file stores no code, so it supports only "
            f"convexlearn's own {', '.join(LEARNERS)}. From a search or a pipeline, save the fitted learner "
            "inside it. For a class of your own, use pickle."
        )
    check_is_fitted(model, "kkt_")
    if model.predictor_.kernel.function is not None or callable(
        unwrap_kernel(getattr(model, "kernel", None))
    ):
        raise ValueError(
            "This model cannot be saved: its kernel is a Python function, and a file stores no code. "
            'Fit it with kernel="precomputed" or a named kernel.'
        )
    return name


def deserialize_model(document: Mapping[str, Any], decode: Callable[[Any], Any]) -> Any:
    """Invert `serialize_model`."""

    def read_fields(record: Mapping[str, Any], fields: Mapping[str, str]) -> dict[str, Any]:
        return {attribute: decode(record[name]) for name, attribute in fields.items()}

    def read_solution(problem: Mapping[str, Any]) -> Solution:
        worst_rows = tuple(RowViolation(**read_fields(row, _VIOLATION)) for row in problem["worst_rows"])
        kkt = KKTReport(
            **read_fields({"diagonal_shift": 0.0} | problem["certificate"], _CERTIFICATE),
            worst_rows=worst_rows,
        )
        fields: dict[str, Any] = {**read_fields(problem["solution"], _SOLUTION), "kkt": kkt}
        steps = problem["steps"]
        return Solution(**fields) if steps is None else LinearSolution(**fields, **read_fields(steps, _STEPS))

    model = LEARNERS[document["learner"]](**{name: decode(x) for name, x in document["parameters"].items()})
    if isinstance(model, LogisticRegression) and model.l1_ratio is None:
        model.l1_ratio = 0.0  # None was the default in 0.1.0, and SelectFromModel rejects it.
    vars(model).update({_ATTRIBUTES[name]: decode(x) for name, x in document["attributes"].items()})
    model.predictor_ = Predictor(
        kernel=Kernel(**read_fields(document["kernel"], _KERNEL)),
        intercepts=decode(document["intercepts"]),
        linear_terms=[LinearTerm(**read_fields(planes, _PLANES)) for planes in document["planes"]],
        basis=decode(document["basis"]),
        expansions=[Expansion(**read_fields(expansion, _EXPANSION)) for expansion in document["expansions"]],
    )
    _check_predictor_shapes(model.predictor_, model.n_features_in_)
    model.solutions_ = {p["classes"] and tuple(p["classes"]): read_solution(p) for p in document["problems"]}
    by_labels = {
        pair and tuple(model.classes_[list(pair)].tolist()): solution
        for pair, solution in model.solutions_.items()
    }
    model.kkt_ = KKTReport.combine({labels: solution.kkt for labels, solution in by_labels.items()})
    if hasattr(model, "kernel"):
        model.kernel_ = model.predictor_.kernel
        if hasattr(model, "classes_"):
            model.pairs_ = by_labels
    model.freeze_fitted_arrays()
    return model


def _check_predictor_shapes(predictor: Predictor, n_features: int) -> None:
    """Validate shapes and indices, because the compiled prediction loops have no bounds checks."""
    kernel, basis = predictor.kernel, predictor.basis
    is_consistent = kernel.name in KERNEL_NAMES and all(
        0 <= expansion.start <= expansion.stop <= basis.shape[0]
        and basis.shape[1:] == (() if kernel.name == "precomputed" else (n_features,))
        and expansion.coefficients.shape == (*expansion.outputs.shape, expansion.stop - expansion.start)
        and np.isin(expansion.outputs, np.arange(len(predictor.intercepts))).all()
        for expansion in predictor.expansions
    )
    if not is_consistent:
        raise ValueError("the kernel, basis and coefficients are inconsistent")
