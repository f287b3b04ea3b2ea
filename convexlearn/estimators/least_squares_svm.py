"""The least-squares support vector machines."""

from typing import Any

from convexlearn.arrays import Floats
from convexlearn.estimators.docstrings import add_shared_docs
from convexlearn.estimators.kernel_machine import KernelMachine
from convexlearn.estimators.modifiable import Modifiable
from convexlearn.estimators.parameters import check_number
from convexlearn.estimators.targets import PairwiseClassifier, Regressor
from convexlearn.formulations.base import Gram, ProblemInstance
from convexlearn.formulations.least_squares_svm import LEAST_SQUARES_SVM, LinearSystem, build_linear_system


class _LeastSquaresSVM(Modifiable, KernelMachine):
    C: float = 1.0

    def formulate_problem(self, K: Gram, y: Floats, weight: Floats) -> ProblemInstance:
        return LEAST_SQUARES_SVM.bind(K, y=y, C=check_number(self.C, "C") * weight)

    def linear_system(self, X: Any, y: Any, sample_weight: Any = None, *, pair: Any = None) -> LinearSystem:
        """Return the KKT conditions [[0, 1ᵀ], [1, K + diag(1/C_i)]] [b; α] = [0; y], as (matrix, right_side).

        Parameters are as in `primal`.
        """
        instance = self._formulate_from_input(X, y, sample_weight, pair)
        if instance.formulation is not LEAST_SQUARES_SVM:
            raise ValueError(f"linear_system is not available for the {instance.formulation.title}.")
        return build_linear_system(instance.K, **instance.data)


@add_shared_docs
class LSSVC(PairwiseClassifier, _LeastSquaresSVM):
    """The least-squares classifier: min ½‖w‖² + ½ Σ C_i (y_i − f(x_i))², with y_i = ±1.

    Every row is a support vector.

    Examples
    --------
    >>> import convexlearn as cl
    >>> cl.LSSVC(kernel="linear", C=0.5).fit([[-1], [1]], ["no", "yes"]).coef_
    array([[0.5]])
    """

    class_weight: dict[Any, float] | str | None = None


@add_shared_docs
class LSSVR(Regressor, _LeastSquaresSVM):
    """Least-squares regression with a kernel: min ½‖w‖² + ½ Σ C_i (y_i − f(x_i))².

    Every row is a support vector. With the linear kernel this is ridge regression with regularization
    strength 1/C.

    Examples
    --------
    >>> import convexlearn as cl
    >>> cl.LSSVR(kernel="linear").linear_system([[1], [2]], [3, 5]).matrix
    array([[0., 1., 1.],
           [1., 2., 2.],
           [1., 2., 5.]])
    """
