"""Structural risk minimization: select the nested hypothesis class with the smallest risk bound."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from convexlearn.estimators.data import check_weights
from convexlearn.estimators.parameters import check_choice, check_number
from convexlearn.table import Table
from convexlearn.theory.bounds import (
    HEURISTIC_NOTE,
    classify_bound,
    compute_model_vc_dimension,
    compute_radius_and_dimension,
)
from convexlearn.theory.inspection import check_binary_classifier
from convexlearn.theory.risk import empirical_risk
from convexlearn.theory.vc import vc_confidence

_COLUMNS = ("model", "h", "empirical_risk", "confidence", "bound", "verdict", "chosen")


@dataclass(frozen=True, repr=False)
class Selection:
    """The selected model, and the bound of each candidate.

    Attributes
    ----------
    table : Table
        For each model: h, its empirical risk, the confidence term, and their sum, the bound.
    models : tuple
        A fitted clone of each candidate.
    best_index : int
        The index of the first model with the smallest bound.
    """

    table: Table
    models: tuple[Any, ...]
    best_index: int

    @property
    def best_model(self) -> Any:
        """The chosen model, fitted."""
        return self.models[self.best_index]

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


def structural_risk_minimisation(
    models: Sequence[Any],
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    eta: float = 0.05,
    h: str | Sequence[float] = "auto",
) -> Selection:
    """Fit a clone of each binary classifier, and select the one with the smallest `vc_bound`.

    Parameters
    ----------
    models : sequence of classifiers or pipelines
        From nested classes S₁ ⊂ S₂ ⊂ …, such as polynomial kernels of increasing degree with `coef0` > 0.
    X, y, sample_weight
        The training data.
    eta : float
        The probability that one bound fails. For k bounds to hold together, divide it by k.
    h : "auto", "kernel", "margin", or a number for each model
        "kernel" is the VC dimension of the kernel's hypothesis class. "margin" is min(⌈R²‖w‖²⌉, d) + 1, which with
        a fitted w is a heuristic. "auto" is the first where every model's is finite, and else the second.

    Examples
    --------
    >>> import convexlearn as cl
    >>> X = np.linspace(-2, 2, 200)[:, None]
    >>> models = [cl.SVC(kernel="poly", degree=q, coef0=1, C=100) for q in (1, 2, 3)]
    >>> structural_risk_minimisation(models, X, abs(X[:, 0]) > 1).best_model.degree
    2
    """
    models, weight = list(models), check_weights(sample_weight, len(y))
    check_number(eta, "eta", high=1)
    if not models:
        raise ValueError("models is empty. Pass a list of classifiers in order of increasing capacity.")
    if isinstance(h, str):
        check_choice(h, "h", ("auto", "kernel", "margin"))
    elif np.shape(h) != (len(models),):
        raise ValueError(f"h must have one number for each of the {len(models)} models, got {h!r}.")
    fitted_models = tuple(_fit_clone(model, X, y, sample_weight) for model in models)
    dimensions, notes = (
        [compute_model_vc_dimension(model) for model in fitted_models] if isinstance(h, str) else list(h),
        [],
    )
    if isinstance(h, str) and (h == "margin" or (h == "auto" and math.inf in dimensions)):
        dimensions, notes = (
            [compute_radius_and_dimension(model, X, weight)[1] for model in fitted_models],
            [HEURISTIC_NOTE],
        )
    risks = np.array([empirical_risk(model, X, y, sample_weight=weight) for model in fitted_models])
    confidence_terms = np.array([vc_confidence(dimension, weight.sum(), eta) for dimension in dimensions])
    bounds = risks + confidence_terms
    # If every bound is infinite, this selects the first class, which has the lowest capacity.
    best_index = int(bounds.argmin())
    notes += ["Every bound is vacuous, so the choice comes with no guarantee."] * bool(
        bounds[best_index] >= 1
    )
    rows = [
        (
            repr(model),
            dimensions[k],
            risks[k],
            confidence_terms[k],
            bounds[k],
            classify_bound(bounds[k]),
            k == best_index,
        )
        for k, model in enumerate(fitted_models)
    ]
    title = f"Structural risk minimisation on {weight.sum():g} rows, with eta={eta:g}"
    return Selection(Table(_COLUMNS, rows, title, "\n".join(notes)), fitted_models, best_index)


def _fit_clone(model: Any, X: Any, y: Any, sample_weight: Any) -> Any:
    name = f"{model.steps[-1][0]}__sample_weight" if isinstance(model, Pipeline) else "sample_weight"
    model = clone(model).fit(X, y, **({} if sample_weight is None else {name: sample_weight}))
    check_binary_classifier(model, "structural_risk_minimisation")
    return model
