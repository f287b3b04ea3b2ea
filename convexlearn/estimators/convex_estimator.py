"""`ConvexEstimator`: a certified scikit-learn estimator from a user's primal problem."""

import inspect
from annotationlib import Format
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier, is_outlier_detector, is_regressor
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from convexlearn.arrays import Floats, Rows
from convexlearn.duality.dual import dualize
from convexlearn.estimators.base import CertifiedEstimator
from convexlearn.estimators.data import check_real_targets, check_weights, encode_classes
from convexlearn.estimators.docstrings import add_shared_docs
from convexlearn.estimators.extraction import group_shadow_prices
from convexlearn.estimators.fitted_function import FittedFunction
from convexlearn.estimators.progress import Progress
from convexlearn.estimators.row_data import check_row_data
from convexlearn.estimators.training import train_on_derived_dual
from convexlearn.estimators.validation import validate_and_predict, validate_training_data
from convexlearn.function import DeclaredPoints, FunctionWeights
from convexlearn.kernels.functions import unwrap_kernel
from convexlearn.kernels.validation import gather_lazy
from convexlearn.pipeline.result import SolverConfig, SolverResult
from convexlearn.pipeline.solve import check_problem, solve_in_place
from convexlearn.solvers.budget import Budget


class StatedProblem(NamedTuple):
    """The result of `build_problem`, and the name of the function that gives the default scores, if one does."""

    problem: cp.Problem
    score_function_name: str | None


@add_shared_docs
class ConvexEstimator(CertifiedEstimator):
    """Base class for a certified estimator of any convex problem. Subclasses implement `build_problem`.

    Put `ClassifierMixin`, `RegressorMixin` or `OutlierMixin` before it in the bases. Annotated attributes become
    parameters. The default scores are the values of the problem's `Function` on X. If it has several or none,
    override `predict`, or the `decision_function` of a classifier or an outlier detector.

    Attributes
    ----------
    functions_ : dict
        Each `Function` by name, with `predict(X)`, `b`, and `w` or `support` and `coefficients`.
    variables_ : dict
        The value of each named variable, except the `w` of a kernel without explicit features.
    shadow_prices_ : dict
        For each constraint label, the improvement of the objective per unit of relaxation.
    solution_values_ : dict
        For `check_kkt`, the values of the "variables" and the "multipliers", in the problem's order.

    Examples
    --------
    >>> import convexlearn as cl, cvxpy as cp
    >>> from sklearn.base import RegressorMixin
    >>> class MedianRegressor(RegressorMixin, cl.ConvexEstimator):
    ...     C: float = 10.0
    ...
    ...     def build_problem(self, X, y, sample_weight):
    ...         f = cl.Function(X, kernel="linear")
    ...         loss = sample_weight @ cp.abs(y - f(X))
    ...         return cp.Problem(cp.Minimize(f.squared_norm / 2 + self.C * loss))
    >>> MedianRegressor().fit([[0], [1], [2], [3], [4]], [1, 3, 50, 7, 9]).predict([[10]]).round(6)
    array([21.])
    """

    def __sklearn_tags__(self) -> Tags:
        tags, kernel = super().__sklearn_tags__(), unwrap_kernel(getattr(self, "kernel", None))
        tags.input_tags.pairwise = isinstance(kernel, str) and kernel == "precomputed"
        return tags

    def build_problem(self, X: Any, *args: Any, **kwargs: Any) -> cp.Problem:
        """Return the primal. The parameters after X are optional, and are passed by name.

        Parameters
        ----------
        X : ndarray or CSR array of shape (n, d)
            Every row that was given to `fit`, including those of weight zero.
        y : ndarray or None
            For a classifier of two classes, -1.0 for `classes_[0]` and +1.0 for `classes_[1]`. With more,
            integer indices into `classes_`. For a regressor, floats. Otherwise as given to `fit`.
        sample_weight : ndarray of shape (n,)
            Ones by default. Without this parameter, `fit` rejects weights.
        **row_data : ndarray of shape (n, ...)
            The side data that was given to `fit`.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define build_problem(self, X, y, sample_weight), returning a cvxpy.Problem."
        )

    def primal(self, X: Any, y: Any = None, sample_weight: Any = None, **row_data: Any) -> cp.Problem:
        """Return the problem that `fit` would solve on this data, without fitting."""
        return self.copy_unfitted().prepare_data(X, y, sample_weight, **row_data).problem

    def dual(self, X: Any, y: Any = None, sample_weight: Any = None, **row_data: Any) -> cp.Problem:
        """Return the dual that `dualize` derives from `primal`."""
        return dualize(self.primal(X, y, sample_weight, **row_data))

    @available_if(lambda self: not is_regressor(self))
    def decision_function(self, X: Any) -> Floats:
        """Return the scores. With two classes they are a vector, positive for `classes_[1]`."""
        scores = self._compute_scores(X)
        if is_classifier(self) and scores.ndim == 2 and len(self.classes_) == 2:
            return scores[:, 0] if scores.shape[1] == 1 else scores[:, 1] - scores[:, 0]
        return scores

    def predict(self, X: Any) -> Any:
        """Return the class of the largest score, an outlier detector's sign of the score, or else the scores."""
        self._require_fitted()
        scores = self._compute_scores(X) if is_regressor(self) else self.decision_function(X)
        if not is_classifier(self):
            return np.where(scores >= 0, 1, -1) if is_outlier_detector(self) else scores
        scores = np.asarray(scores)
        self._check_score_shape(scores.shape[1:])
        return self.classes_[
            (scores.ravel() >= 0).astype(int) if scores[0].size == 1 else scores.argmax(axis=1)
        ]

    def prepare_data(self, X: Any, y: Any, sample_weight: Any, **row_data: Any) -> StatedProblem:
        """Validate the input, set `n_features_in_`, `feature_names_in_` and `classes_`, and call `build_problem`."""
        name = type(self).__name__
        if isinstance(self, ClassifierMixin | RegressorMixin) and not (
            is_classifier(self) or is_regressor(self)
        ):
            raise TypeError(f"In the bases of {name}, scikit-learn's mixin must precede ConvexEstimator.")
        X, targets = validate_training_data(self, gather_lazy(X), y, None)
        signature = inspect.signature(self.build_problem, annotation_format=Format.FORWARDREF)
        side_data = check_row_data(row_data, X.shape[0])
        arguments = {key: values.copy() for key, values in side_data.items()}
        if "sample_weight" in signature.parameters:
            arguments["sample_weight"] = check_weights(gather_lazy(sample_weight), X.shape[0])
        elif sample_weight is not None:
            raise TypeError(
                f"sample_weight was given, but {name}.build_problem has no parameter sample_weight."
            )
        if targets is not None:
            arguments["y"] = self._encode_targets(targets)
        elif "y" in signature.parameters:
            arguments["y"] = check_row_data({"y": y}, X.shape[0]).get("y")
        try:
            signature.bind(X, **arguments)
        except TypeError as error:
            raise TypeError(
                f"{name}.build_problem{signature} was given X and {list(arguments)}: {error}."
            ) from None
        problem = self.build_problem(X.copy(), **arguments)
        if not isinstance(problem, cp.Problem):
            raise TypeError(
                f"{name}.build_problem must return a cvxpy.Problem, got {type(problem).__name__}."
            )
        check_problem(problem, "fit")
        if repeated := [
            key for key, count in Counter(x.name() for x in problem.variables()).items() if count > 1
        ]:
            raise ValueError(
                f"Several variables are named {repeated}. Give each Function and Variable its own name."
            )
        if hasattr(self, "feature_names_in_"):  # So that `functions_[name].predict` checks the column order.
            for x in problem.variables():
                if isinstance(x, FunctionWeights) and _is_declared_on(x.points, X):
                    x.points = replace(x.points, column_names=list(self.feature_names_in_))
        weights = _find_score_weights(problem, X, side_data)
        has_default_prediction = all(
            inspect.getattr_static(self, method) is vars(ConvexEstimator)[method]
            for method in ("predict", "decision_function")
        )
        if weights is not None and is_classifier(self) and has_default_prediction:
            self._check_score_shape(weights.shape[1:])
        return StatedProblem(problem, None if weights is None else weights.function_name)

    def fit_prepared(self, data: StatedProblem, budget: Budget, starts: Mapping[Any, Any]) -> None:
        problem, config = data.problem, self.build_solver_config()
        self.form_ = self.resolve_form("primal")
        with Progress(self.verbose, type(self).__name__, 1, budget.tol) as progress:
            budget, solve_primal = (
                replace(budget, observer=progress.observer),
                partial(_solve_problem, problem),
            )
            if self.form_ == "primal":
                result = solve_primal(config, budget)
            else:
                result = train_on_derived_dual(problem, solve_primal, config, budget)
            progress.record_report(result.report)
        self.solver_, self.n_iter_ = result.solver, max(budget.iterations, 1)
        self.score_function_name_ = data.score_function_name
        variables = problem.variables()
        self.functions_ = {
            x.function_name: FittedFunction.from_weights(x)
            for x in variables
            if isinstance(x, FunctionWeights)
        }
        values = [
            None if isinstance(x, FunctionWeights) and x.features.is_implicit else x.value for x in variables
        ]
        self.variables_ = {
            x.name(): value
            for x, value in zip(variables, values, strict=True)
            if value is not None and x.name() != f"{cp.settings.VAR_PREFIX}{x.id}"
        }
        multipliers = [z.value for constraint in problem.constraints for z in constraint.dual_variables]
        self.solution_values_ = {"variables": values, "multipliers": multipliers}
        labeled = [constraint for constraint in problem.constraints if constraint.label is not None]
        self.shadow_prices_ = group_shadow_prices(labeled, [c.dual_variables[0].value for c in labeled])
        self._finish_fit(result.report)

    def _encode_targets(self, y: Any) -> Any:
        if not is_classifier(self):
            return check_real_targets(y).copy()
        self.classes_, indices, _ = encode_classes(y, np.ones(len(y)), None)
        return 2.0 * indices - 1 if len(self.classes_) == 2 else indices

    def _check_score_shape(self, output_shape: tuple[int, ...]) -> None:
        class_count, score_count = len(self.classes_), int(np.prod(output_shape))
        if score_count != class_count and (score_count, class_count) != (1, 2):
            raise ValueError(
                f"{'Only binary classification is supported. ' * (score_count == 1)}{type(self).__name__} has "
                f"{score_count} score(s) per row, but y has {class_count} classes. Use n_outputs={class_count}, "
                "override predict, or wrap a binary classifier in scikit-learn's OneVsRestClassifier."
            )

    def _compute_scores(self, X: Any) -> Floats:
        self._require_fitted()
        if self.score_function_name_ is None:
            raise NotImplementedError(
                f"{type(self).__name__} has no default scores, which require exactly one cl.Function on the rows of "
                f"X. Override {'predict' if is_regressor(self) else 'decision_function or predict'}, using "
                f"functions_ {list(self.functions_)} and variables_ {list(self.variables_)}."
            )
        function = self.functions_[self.score_function_name_]
        return validate_and_predict(self, function.predictor, X, function.reshape_values)


def _solve_problem(problem: cp.Problem, config: SolverConfig, budget: Budget) -> SolverResult:
    result, report = solve_in_place(problem, config, budget)
    return replace(result, report=report)


def _find_score_weights(problem: cp.Problem, X: Rows, side_data: Mapping[str, Any]) -> FunctionWeights | None:
    """Return the weights of the only function that is not on side data, if it is declared on the rows of X."""
    candidates = [x for x in problem.variables() if isinstance(x, FunctionWeights)]
    if len(candidates) > 1:
        tables = [
            values.reshape(len(values), -1) for values in side_data.values() if values.dtype.kind in "biuf"
        ]
        candidates = [
            x for x in candidates if not any(_is_declared_on(x.points, 1.0 * rows) for rows in tables)
        ]
    return candidates[0] if len(candidates) == 1 and _is_declared_on(candidates[0].points, X) else None


def _is_declared_on(points: DeclaredPoints, rows: Rows) -> bool:
    """Return whether the declared points are a superset or a subset of `rows`."""
    if rows.shape[1:] != points.rows.shape[1:]:
        return False
    return any(
        isinstance(key := superset.find_rows(subset), slice) or key.min() >= 0
        for superset, subset in ((points, rows), (replace(points, rows=rows), points.rows))
    )
