"""Base classes that turn a user-defined dual into a certified scikit-learn estimator."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp
from sklearn.base import is_regressor

from convexlearn.arrays import Floats
from convexlearn.errors import InfeasibleError, NotCertifiedError
from convexlearn.estimators.custom_dual import check_dual
from convexlearn.estimators.docstrings import add_shared_docs
from convexlearn.estimators.extraction import extract_custom_solution
from convexlearn.estimators.kernel_machine import KernelMachine
from convexlearn.estimators.solution import Solution
from convexlearn.estimators.targets import PairwiseClassifier, Regressor
from convexlearn.estimators.task import Task
from convexlearn.estimators.training import train
from convexlearn.formulations.base import Features, Formulation, Gram, ProblemInstance, Vector, Witness
from convexlearn.pipeline.result import SolverConfig, SolverResult
from convexlearn.solvers.budget import Budget

#: The largest relative difference between the optimal values of a user's primal and dual.
_MAX_DUALITY_GAP = 1e-2


class CustomKernelMachine(KernelMachine):
    """A kernel machine whose problems the user writes."""

    def dual_problem(self, K: Gram, y: Floats, weight: Floats) -> cp.Problem:
        """Return the dual. Exactly one term of its objective must be a multiple of `cp.quad_form(beta, K)`.

        Subclasses must implement this method. A dual with piecewise linear-quadratic terms and linear constraints
        uses the solvers of `SVC`. Any other convex dual uses the general-purpose solver named in `solver_`. Every
        row is then a support vector, and `slacks_` is NaN.

        Parameters
        ----------
        K : Gram
        y : ndarray
            The targets, or ±1 for one pair of classes.
        weight : ndarray
            Each row's sample weight times its class weight. Always positive.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define dual_problem(self, K, y, weight), returning a cvxpy.Problem. "
            "To write only the primal, subclass ConvexEstimator."
        )

    def primal_problem(self, Phi: Features, y: Floats, weight: Floats) -> cp.Problem:
        """Return the primal on features with ΦΦᵀ = K. Required only by `primal` and `form="primal"`.

        Its optimal value must be the dual's.
        """
        raise NotImplementedError

    def formulate_problem(self, K: Gram, y: Floats, weight: Floats) -> ProblemInstance:
        has_primal = type(self).primal_problem is not CustomKernelMachine.primal_problem
        formulation = Formulation(
            type(self).__name__,
            partial(_call_problem_method, self.primal_problem) if has_primal else None,
            partial(_call_problem_method, self.dual_problem),
            explain_infeasibility=_build_infeasible_error,
            is_template=False,
        )
        return formulation.bind(K, y=y, weight=weight)

    def get_default_form(self, instance: ProblemInstance) -> str:
        return "dual"

    def solve_task(self, task: Task, budget: Budget, start: Solution | None = None) -> Solution:
        """Extract the solution from the dual. With form="primal", also solve the primal and compare the values."""
        check_dual(task)
        if self.form != "primal":
            return super().solve_task(task, budget, start)
        primal = train(task, "primal", self.build_solver_config(), budget)
        dual = train(task, "dual", SolverConfig(), budget.derive())
        solution = self.extract_solution(task, "dual", dual, budget.iterations)
        value, optimum = primal.report.primal_objective, solution.kkt.primal_objective
        if (
            primal.report.ok
            and solution.kkt.ok
            and not math.isclose(value, optimum, rel_tol=_MAX_DUALITY_GAP, abs_tol=budget.tol)
        ):
            raise NotCertifiedError(
                f"{primal.solver} gives the primal the value {value:.6g}, but the dual's optimum is {optimum:.6g}. "
                'Check that they are each other\'s duals, or use form="dual".'
            )
        return replace(solution, form="primal", solver=primal.solver, raw_gap=primal.raw_gap)

    def extract_solution(self, task: Task, form: str, result: SolverResult, iteration_count: int) -> Solution:
        solution = extract_custom_solution(task, result, iteration_count, is_regressor(self))
        if result.reason and self.solver == "auto":
            return replace(solution, solver=f"{result.solver} (a general solver, because {result.reason})")
        return solution


def _build_infeasible_error(witness: Witness, violation: float, **data: object) -> InfeasibleError:
    return InfeasibleError(
        f"The dual is unbounded on {witness.describe_rows()}, so the primal is infeasible. Bound the dual "
        "variables, which adds slack variables to the primal constraints.",
        witness=witness,
    )


def _call_problem_method(
    method: Callable[..., Any], matrix: Gram | Features, y: Vector, weight: Vector
) -> cp.Problem:
    problem = method(matrix, y.value.copy(), weight.value.copy())
    if not isinstance(problem, cp.Problem):
        raise TypeError(f"{method.__qualname__} must return a cvxpy.Problem, got {type(problem).__name__}.")
    return problem


@add_shared_docs
class KernelClassifier(PairwiseClassifier, CustomKernelMachine):
    """Base class for a certified binary or multiclass classifier. Subclasses implement `dual_problem`.

    A dual with the term −(q/2) βᵀKβ gives f(x) = q Σ β_i k(x_i, x) + b, positive for y = +1. b is the
    multiplier of the equality on Σβ, or zero if there is none. Declare parameters as annotated attributes,
    which adds them to those below, or in a custom `__init__`.

    Examples
    --------
    >>> import convexlearn as cl, cvxpy as cp
    >>> class UnbiasedSVC(cl.KernelClassifier):
    ...     C: float = 1.0
    ...
    ...     def dual_problem(self, K, y, weight):
    ...         alpha = cp.Variable(len(y), name="alpha")
    ...         objective = cp.sum(alpha) - cp.quad_form(cp.multiply(y, alpha), K) / 2
    ...         return cp.Problem(cp.Maximize(objective), [alpha >= 0, alpha <= self.C * weight])
    >>> svm = UnbiasedSVC(kernel="linear").fit([[-2], [4]], ["no", "yes"])
    >>> svm.coef_, svm.kkt_.ok
    (array([[0.5]]), True)
    """

    class_weight: dict[Any, float] | str | None = None


@add_shared_docs
class KernelRegressor(Regressor, CustomKernelMachine):
    """Base class for a certified regressor. Subclasses implement `dual_problem`.

    A dual with the terms κ yᵀβ − (q/2) βᵀKβ gives f(x) = (q Σ β_i k(x_i, x) + b) / κ, so neither the scale of
    the objective nor the sign of β matters. b is the multiplier of the equality on Σβ, or zero if there is
    none. Parameters are declared as in `KernelClassifier`.

    Examples
    --------
    >>> import convexlearn as cl, cvxpy as cp
    >>> class QuantileSVR(cl.KernelRegressor):
    ...     C: float = 1.0
    ...     quantile: float = 0.5
    ...
    ...     def dual_problem(self, K, y, weight):
    ...         beta, C = cp.Variable(len(y), name="beta"), self.C * weight
    ...         box = [beta >= (self.quantile - 1) * C, beta <= self.quantile * C]
    ...         objective = y @ beta - cp.quad_form(beta, K) / 2
    ...         return cp.Problem(cp.Maximize(objective), [*box, cp.sum(beta) == 0])
    >>> QuantileSVR(quantile=0.7).fit([[0]] * 5, [1, 2, 3, 4, 50]).predict([[0]])
    array([4.])
    """
