"""Linear regression, logistic regression and the perceptron."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin

from convexlearn.arrays import Floats
from convexlearn.canonicalization.box_view import BoxView
from convexlearn.errors import InfeasibleError, NotCertifiedError
from convexlearn.estimators.attainment import raise_if_unattained
from convexlearn.estimators.data import TrainingData, encode_classes
from convexlearn.estimators.docstrings import add_shared_docs
from convexlearn.estimators.linear_model import LinearModel
from convexlearn.estimators.parameters import check_number
from convexlearn.estimators.predictor import Predictor
from convexlearn.estimators.solution import Solution
from convexlearn.estimators.targets import PairwiseClassifier, Regressor
from convexlearn.estimators.task import Task
from convexlearn.estimators.training import build_witness, train
from convexlearn.estimators.validation import LazyScoreMixin
from convexlearn.formulations.base import Gram, ProblemInstance
from convexlearn.formulations.least_squares import LEAST_SQUARES
from convexlearn.formulations.logistic import LOGISTIC, UNPENALIZED_LOGISTIC
from convexlearn.formulations.modified import ModifiedFormulation
from convexlearn.formulations.perceptron import PERCEPTRON
from convexlearn.formulations.softmax import SOFTMAX, UNPENALIZED_SOFTMAX
from convexlearn.pipeline.result import SolverConfig
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.mistake_driven import compute_novikoff_bound


@add_shared_docs
class LinearRegression(Regressor, LinearModel):
    """Least squares: min ½ Σ C_i (y_i − f(x_i))², where C_i is the sample weight.

    If columns are linearly dependent, to a relative tolerance of 2e-13, w is the minimum-norm solution.

    Parameters
    ----------
    solver : str, default="auto"
        "auto" or "newton", which is a factorization with iterative refinement; "gradient_descent"; "sgd";
        or an installed CVXPY solver. Each stops once the relative gap is below `tol`.
    learning_rate : float or None, default=None
        For "gradient_descent" and "sgd", the step size on the mean loss. None selects one that converges.
    random_state : int, RandomState or None, default=None
        Seeds the order in which "sgd" visits the rows. None gives the same order in every fit.

    Attributes
    ----------
    coef_ : ndarray of shape (features,)
    intercept_ : float
    history_ : Table
        With "gradient_descent" or "sgd", the objective and gap after each step.

    Examples
    --------
    >>> import convexlearn as cl
    >>> line = cl.LinearRegression().fit([[0], [1], [2]], [1, 2, 6])
    >>> line.coef_, line.intercept_
    (array([2.5]), 0.5)
    """

    penalty: Any = None
    _formulated_penalties: ClassVar = (None,)

    def formulate_problem(self, K: Gram, y: Floats, weight: Floats) -> ProblemInstance:
        return LEAST_SQUARES.bind(K, y=y, C=weight)

    def set_fitted_attributes(self, data: TrainingData, solutions: list[Solution]) -> Predictor:
        predictor = super().set_fitted_attributes(data, solutions)
        self.intercept_ = float(self.intercept_[0])
        if "coef_" in vars(self):
            self.coef_ = self.coef_[0]
        return predictor


@add_shared_docs
class LogisticRegression(LazyScoreMixin, ClassifierMixin, LinearModel):
    """min ½‖w‖² + Σ C_i log(1 + exp(−y_i f(x_i))), and the softmax loss for more than two classes.

    Parameters
    ----------
    C : float, default=1.0
        Inverse regularization strength. The loss of row i has the weight C_i = C × sample weight × class weight.
        `math.inf`, like `penalty=None`, disables regularization. Separable or quasi-separable classes then have
        no finite optimum, and `fit` raises `SeparableError`.
    solver : str, default="auto"
        "auto" or "newton"; "gradient_descent"; "sgd"; or an installed CVXPY solver that supports
        exponential cones. Each stops once the relative gap is below `tol`.
    learning_rate : float or None, default=None
        For "gradient_descent" and "sgd", the step size on the objective divided by ΣC_i.
        None selects one that converges.
    random_state : int, RandomState or None, default=None
        Seeds the order in which "sgd" visits the rows. None gives the same order in every fit.

    Attributes
    ----------
    coef_ : ndarray of shape (1, features) or (classes, features)
    intercept_ : ndarray of shape (1,) or (classes,)
        With more than two classes, the intercepts sum to zero, as each column of `coef_` does.
    history_ : Table
        With "gradient_descent" or "sgd", the objective and gap after each step.

    Examples
    --------
    >>> import convexlearn as cl
    >>> model = cl.LogisticRegression(C=float("inf")).fit([[0], [0], [1], [1], [1], [1]], [0, 1, 0, 1, 1, 1])
    >>> model.predict_proba([[0], [1]]).round(6)
    array([[0.5 , 0.5 ],
           [0.25, 0.75]])
    """

    C: float = 1.0
    # SelectFromModel requires a number in the l1_ratio of any class named LogisticRegression.
    l1_ratio: float | None = 0.0
    class_weight: dict[Any, float] | str | None = None
    _formulated_penalties: ClassVar = ("l2", None)

    def encode_targets(self, y: Any, sample_weight: Floats) -> tuple[Any, Any, Floats]:
        self.classes_, codes, weight = encode_classes(y, sample_weight, self.class_weight)
        return self.classes_, codes, weight

    def prepare_data(self, X: Any, y: Any, sample_weight: Any, **row_data: Any) -> TrainingData:
        data = super().prepare_data(X, y, sample_weight, **row_data)
        # Softmax is one problem, with no pairs of classes.
        return data if len(self.classes_) == 2 else replace(data, classes=None)

    def formulate_problem(self, K: Gram, y: Floats, weight: Floats) -> ProblemInstance:
        is_finite = check_number(self.C, "C", ends="right") < math.inf
        C, is_penalized = self.C * weight if is_finite else weight, is_finite and self.penalty is not None
        if len(self.classes_) == 2:
            return (LOGISTIC if is_penalized else UNPENALIZED_LOGISTIC).bind(K, y=y, C=C)
        return (SOFTMAX if is_penalized else UNPENALIZED_SOFTMAX).bind(
            K, Y=np.eye(len(self.classes_))[y], C=C
        )

    def solve_task(self, task: Task, budget: Budget, start: Solution | None = None) -> Solution:
        formulation = task.instance.formulation
        is_penalized = self.penalty in ("l1", "l2", "elasticnet") and math.inf > self.C
        if isinstance(formulation, ModifiedFormulation) and not is_penalized:
            raise_if_unattained(task, budget)
        return super().solve_task(task, budget, start)

    def decision_function(self, X: Any) -> Floats:
        """Return f(x), the log-odds of `classes_[1]`, or with more than two classes each class's score."""
        return self._predict_with(X, lambda values: values[:, 0] if values.shape[1] == 1 else values)

    def predict(self, X: Any) -> Any:
        """Return the most probable class."""
        self._require_fitted()
        classes = self.classes_
        return self._predict_with(X, lambda values: classes[_to_class_scores(values).argmax(axis=1)])

    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each class, in the order of `classes_`."""
        return self._predict_with(X, lambda values: softmax(_to_class_scores(values), axis=1))

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of `predict_proba`, which stays finite where that underflows."""
        return self._predict_with(X, lambda values: log_softmax(_to_class_scores(values), axis=1))


def _to_class_scores(values: Floats) -> Floats:
    return values if values.shape[1] > 1 else np.column_stack([np.zeros(len(values)), values])


@add_shared_docs
class Perceptron(PairwiseClassifier, LinearModel):
    """The linear program min Σ C_i max(0, 1 − y_i f(x_i)), which is zero exactly for separable classes.

    The optimum is not unique, and `fit` returns the one of minimum ‖w‖. Multiclass problems are fitted
    one-vs-one. If the classes are not separable, X may have at most 2,000 columns.

    Parameters
    ----------
    class_weight : dict, "balanced" or None, default=None
        Multiplies the sample weights C_i by class. "balanced" gives each class the same total weight.
    solver : str, default="auto"
        "auto", a built-in solver, an installed CVXPY solver, or "mistake_driven": Rosenblatt's rule,
        which adds η y_i (x_i, 1) to (w, b) at each mistake. It returns its own separator, scaled up if a
        margin is below 1, and raises `InfeasibleError` on classes that are not separable.
    learning_rate : float or None, default=None
        η of the mistake-driven rule. None is 1.
    random_state : int, RandomState or None, default=None
        Shuffles each pass of the mistake-driven rule. None keeps the order of the rows.

    Attributes
    ----------
    coef_ : ndarray of shape (pairs, features)
    intercept_ : ndarray of shape (pairs,)
    mistakes_ : int or ndarray of shape (pairs,)
        With "mistake_driven", the number of updates.
    mistake_bound_ : float or ndarray of shape (pairs,)
        Novikoff's bound (R/γ)² on `mistakes_`. R is the largest norm of a row (x, 1), and γ is the margin among
        those rows of the minimum-norm optimum.

    Examples
    --------
    >>> import convexlearn as cl
    >>> rule = cl.Perceptron(solver="mistake_driven").fit([[3, 3], [4, 3], [1, 1]], [1, 1, -1])
    >>> rule.coef_, rule.intercept_, rule.mistakes_, round(rule.mistake_bound_)
    (array([[1., 1.]]), array([-3.]), 7, 117)
    """

    penalty: Any = None
    _formulated_penalties: ClassVar = (None,)
    class_weight: dict[Any, float] | str | None = None

    def formulate_problem(self, K: Gram, y: Floats, weight: Floats) -> ProblemInstance:
        return PERCEPTRON.bind(K, y=y, C=weight)

    def solve_task(self, task: Task, budget: Budget, start: Solution | None = None) -> Solution:
        """The mistake-driven rule is run only on separable classes, whose widest margin bounds its mistakes."""
        if self.solver != "mistake_driven" or not task.instance.formulation.is_template:
            return super().solve_task(task, budget, start)
        optimum = train(task, "primal", SolverConfig(), budget.derive(min(budget.tol, 1e-8)))
        view = optimum.view
        assert isinstance(view, BoxView)
        least_margin, function = (
            float(view.problem.compute_scores(optimum.point).min()),
            view.get_function(optimum.point),
        )
        if least_margin <= 0 and optimum.report.ok:
            witness = build_witness(task, view, optimum.point.z)
            raise InfeasibleError(
                "The classes are not separable, so the mistake-driven rule would never stop: their convex hulls share "
                f"a point, a weighted mean of {witness.describe_rows()} (see the error's `witness`). "
                'Use solver="auto" for the least total loss.',
                witness=witness,
            )
        features = task.instance.K.features.matrix
        bound = (
            compute_novikoff_bound(
                features, view.get_weights(optimum.point), function.get_intercept(), least_margin
            )
            if least_margin > 0
            else math.inf
        )
        try:
            return replace(super().solve_task(task, budget), mistake_bound=bound)  # type: ignore[call-arg]
        except NotCertifiedError as error:
            raise NotCertifiedError(
                "The classes are separable, but so narrowly that the mistake-driven rule had not ended after "
                f"{budget.iterations:,} passes. Novikoff's bound allows (R/gamma)^2 = {bound:.1e} mistakes. "
                'Standardize the columns, which often lowers the bound, or use solver="auto".',
                report=error.report,
            ) from None

    def set_fitted_attributes(self, data: TrainingData, solutions: list[Solution]) -> Predictor:
        for name in ("mistakes", "mistake_bound"):
            values = [getattr(solution, name, None) for solution in solutions]
            if values[0] is not None:
                setattr(self, f"{name}_", values[0] if len(values) == 1 else np.array(values))
        return super().set_fitted_attributes(data, solutions)
