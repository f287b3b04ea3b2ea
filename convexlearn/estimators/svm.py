"""The support vector machines for classification and regression."""

import math
from typing import Any

from convexlearn.arrays import Floats
from convexlearn.estimators.docstrings import add_shared_docs
from convexlearn.estimators.kernel_machine import KernelMachine
from convexlearn.estimators.modifiable import Modifiable
from convexlearn.estimators.parameters import check_choice, check_number
from convexlearn.estimators.targets import PairwiseClassifier, Regressor
from convexlearn.formulations.base import Gram, ProblemInstance
from convexlearn.formulations.hard_margin import HARD_MARGIN
from convexlearn.formulations.hard_tube import HARD_TUBE
from convexlearn.formulations.soft_margin import SOFT_MARGIN
from convexlearn.formulations.soft_tube import SOFT_TUBE
from convexlearn.formulations.squared_hinge import SQUARED_HINGE

_LOSSES = {"hinge": SOFT_MARGIN, "squared_hinge": SQUARED_HINGE}


@add_shared_docs
class HardMarginSVC(PairwiseClassifier, Modifiable, KernelMachine):
    """The maximum-margin classifier: min ½‖w‖² subject to y_i f(x_i) ≥ 1.

    If the classes are not separable, `fit` raises `InfeasibleError` with a point in both convex hulls.

    Examples
    --------
    >>> import convexlearn as cl
    >>> svm = cl.HardMarginSVC(kernel="linear").fit([[3, 3], [4, 3], [1, 1]], [1, 1, -1])
    >>> svm.coef_, svm.intercept_, svm.multipliers_["alpha"]
    (array([[0.5, 0.5]]), array([-2.]), array([0.25, 0.  , 0.25]))
    """

    def formulate_problem(self, K: Gram, y: Floats, weight: Floats) -> ProblemInstance:
        return HARD_MARGIN.bind(K, y=y)


@add_shared_docs
class SVC(PairwiseClassifier, Modifiable, KernelMachine):
    """The soft-margin classifier: min ½‖w‖² + Σ C_i ξ_i subject to y_i f(x_i) ≥ 1 − ξ_i, ξ ≥ 0.

    Parameters
    ----------
    loss : "hinge" or "squared_hinge", default="hinge"
        Whether the loss of row i is C_i ξ_i or C_i ξ_i².

    Examples
    --------
    >>> import convexlearn as cl
    >>> svm = cl.SVC(kernel="linear", C=1 / 16).fit([[-9], [1], [2], [4], [5], [20]], [0, 0, 0, 1, 1, 1])
    >>> svm.coef_, svm.intercept_interval_, svm.kkt_.ok
    (array([[0.375]]), array([-1.375, -0.875]), True)
    """

    C: float = 1.0
    loss: str = "hinge"
    class_weight: dict[Any, float] | str | None = None

    def formulate_problem(self, K: Gram, y: Floats, weight: Floats) -> ProblemInstance:
        formulation = _LOSSES[check_choice(self.loss, "loss", _LOSSES)]
        if check_number(self.C, "C", ends="right") == math.inf:
            return HARD_MARGIN.bind(K, y=y)
        return formulation.bind(K, y=y, C=self.C * weight)


@add_shared_docs
class HardTubeSVR(Regressor, Modifiable, KernelMachine):
    """Minimum-norm regression within an ε-tube: min ½‖w‖² subject to |y_i − f(x_i)| ≤ ε.

    If `epsilon` is too small, `fit` raises `InfeasibleError` with the smallest feasible epsilon.

    Examples
    --------
    >>> import convexlearn as cl
    >>> cl.HardTubeSVR(kernel="linear", epsilon=0.5).fit([[0], [1], [2]], [0, 1, 2]).coef_
    array([[0.5]])
    """

    epsilon: float = 0.1

    def formulate_problem(self, K: Gram, y: Floats, weight: Floats) -> ProblemInstance:
        return HARD_TUBE.bind(K, y=y, epsilon=check_number(self.epsilon, "epsilon", ends="left"))


@add_shared_docs
class SVR(Regressor, Modifiable, KernelMachine):
    """Support vector regression: min ½‖w‖² + Σ C_i max(0, |y_i − f(x_i)| − ε).

    Examples
    --------
    >>> import convexlearn as cl
    >>> cl.SVR(kernel="linear", C=10, epsilon=0.5).fit([[0], [1], [2]], [0, 1, 2]).predict([[3]])
    array([2.])
    """

    C: float = 1.0
    epsilon: float = 0.1

    def formulate_problem(self, K: Gram, y: Floats, weight: Floats) -> ProblemInstance:
        epsilon = check_number(self.epsilon, "epsilon", ends="left")
        if check_number(self.C, "C", ends="right") == math.inf:
            return HARD_TUBE.bind(K, y=y, epsilon=epsilon)
        return SOFT_TUBE.bind(K, y=y, C=self.C * weight, epsilon=epsilon)
