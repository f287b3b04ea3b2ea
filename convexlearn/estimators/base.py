"""The estimator base classes: `fit`, and the interface that tools and subclasses use."""

import copy
import inspect
import math
import time
import warnings
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import cvxpy as cp
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from convexlearn.arrays import Floats, Rows
from convexlearn.certificates.report import KKTReport
from convexlearn.estimators.data import Pair, TrainingData, check_weights
from convexlearn.estimators.extraction import extract_solution
from convexlearn.estimators.fitted_state import SOLUTION_ATTRIBUTES, ReadOnlyFittedState, get_unfitted_state
from convexlearn.estimators.jobs import solve_pairs
from convexlearn.estimators.metadata_routing import SideDataRouting
from convexlearn.estimators.parameters import Parameters, check_choice, check_number
from convexlearn.estimators.predictor import Predictor
from convexlearn.estimators.progress import Progress
from convexlearn.estimators.row_data import RowData, check_row_data
from convexlearn.estimators.solution import Solution
from convexlearn.estimators.sparse_fit import ColumnSelection
from convexlearn.estimators.task import Task
from convexlearn.estimators.training import train, train_on_derived_dual
from convexlearn.estimators.validation import validate_and_predict, validate_training_data
from convexlearn.formulations.base import ProblemInstance
from convexlearn.kernels.functions import Kernel, unwrap_kernel
from convexlearn.kernels.shared_blocks import with_shared_blocks
from convexlearn.kernels.validation import gather_lazy
from convexlearn.pipeline.registry import check_solver_options
from convexlearn.pipeline.result import SolverConfig, SolverResult
from convexlearn.problems.constants import Gram
from convexlearn.runtime.threads import get_thread_count, limit_blas_threads
from convexlearn.solvers.budget import Budget

#: The solvers that access X only through matrix products, so that a Dask array can stay on its workers.
_MATRIX_FREE_SOLVERS = ("auto", "factorisation", "gradient_descent", "newton", "smoothed_newton")


class CertifiedEstimator(Parameters, ReadOnlyFittedState, SideDataRouting):
    """The solver parameters and `fit` of every estimator. Subclasses implement `prepare_data` and `fit_prepared`."""

    form: str = "auto"
    solver: str = "auto"
    solver_options: dict[str, Any] | None = None
    tol: float = 1e-6
    max_iter: int | None = None
    max_time: float | None = None
    verbose: bool = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        names = inspect.signature(cls.__init__, annotation_format=Format.FORWARDREF).parameters
        if reserved := sorted(SOLUTION_ATTRIBUTES.intersection(names)):
            raise TypeError(
                f"{cls.__name__} has parameters named like fitted attributes: {reserved}. Rename them."
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **row_data: Any) -> Self:
        """Solve the problem and certify the optimum. If `fit` raises, the estimator is unchanged.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n, d)
            A linear model leaves a Dask array on its workers.
        y : array-like of shape (n,)
        sample_weight : array-like of shape (n,), optional
            A weight of k is equivalent to k copies of the row.
        **row_data : array-like of shape (n, ...)
            Side data that the problem uses, such as the `group` of a fairness constraint.

        Raises
        ------
        InfeasibleError
            If no model satisfies the constraints.
        NotConvexError
            If the kernel matrix is indefinite.
        NotCertifiedError
            If no solution reaches `tol`, and neither `max_iter` nor `max_time` stopped the solver.
        """
        budget, estimator = self.build_budget(), self.copy_unfitted()
        starts = self.get_warm_starts()
        with limit_blas_threads():
            estimator.fit_prepared(estimator.prepare_data(X, y, sample_weight, **row_data), budget, starts)
        self.__dict__ = estimator.__dict__
        return self

    def prepare_data(self, X: Any, y: Any, sample_weight: Any, **row_data: Any) -> Any:
        """Validate the input, and return the `data` of `fit_prepared`."""
        raise NotImplementedError

    def fit_prepared(self, data: Any, budget: Budget, starts: Mapping[Pair, Solution]) -> None:
        """Solve, set the fitted attributes, and call `_finish_fit`."""
        raise NotImplementedError

    def get_warm_starts(self) -> Mapping[Pair, Solution]:
        """Return the solutions from which the next fit starts."""
        return {}

    def copy_unfitted(self) -> Self:
        """Return a shallow copy without the fitted attributes. Unlike `clone`, it shares the parameter values."""
        estimator = copy.copy(self)
        estimator.__dict__ = get_unfitted_state(self)
        return estimator

    def resolve_form(self, default: str) -> str:
        """Validate and return `form`, or `default` if it is "auto"."""
        check_choice(self.form, "form", ("auto", "primal", "dual"))
        return default if self.form == "auto" else self.form

    def build_solver_config(self) -> SolverConfig:
        """Validate and return `solver` and `solver_options`."""
        check_solver_options(self.solver, self.solver_options)
        return SolverConfig(self.solver, self.solver_options)

    def build_budget(self) -> Budget:
        """Validate and return the tolerance and the resource limits. `max_time` counts from this call."""
        check_choice(self.verbose, "verbose", (False, True))
        seconds = math.inf if self.max_time is None else check_number(self.max_time, "max_time", ends="right")
        if self.max_iter is not None:
            check_number(self.max_iter, "max_iter", kind=Integral)
        return Budget(check_number(self.tol, "tol", high=1), self.max_iter, time.time() + seconds)

    def _finish_fit(self, report: KKTReport) -> None:
        """Set `kkt_`, which marks the estimator as fitted, and warn if a limit stopped the solver."""
        self.kkt_ = report
        self.freeze_fitted_arrays()
        if not self.kkt_.ok:
            warnings.warn(
                f"{type(self).__name__} stopped after {self.n_iter_} iterations at a relative gap of "
                f"{self.kkt_.relative_gap:.1e}, so it is not certified. Increase max_iter or max_time.",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():  # check_is_fitted alone would add 10% to a one-row prediction.
            check_is_fitted(self)


class BaseConvexEstimator(CertifiedEstimator):
    """Base class of the estimators that bind a `Formulation` to one kernel matrix.

    A subclass implements `encode_targets`, `formulate_problem` and `set_fitted_attributes`, and may override
    `build_kernel` and `modify_problem`.

    Model selection, verification and persistence use the steps of `fit` separately:

    1. `copy_unfitted` returns the working copy that the other steps modify.
    2. `prepare_data` validates the input.
    3. `build_task` formulates one problem. `solve_task` solves it, within the limits of `build_budget`.
    4. `fit_prepared` solves every problem and sets the fitted attributes.

    Attributes
    ----------
    solutions_ : dict
        The `Solution` for each pair of class indices. The only key is None if classes are not fitted in pairs.
    predictor_ : Predictor
        Evaluates the decision functions.
    """

    warm_start: bool = False
    #: The form that the built-in solvers handle without materializing its matrices.
    _matrix_free_form = "dual"
    #: Whether the fitted model has multipliers and support vectors.
    _keeps_rows = True

    def primal(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, pair: Any = None, **row_data: Any
    ) -> cp.Problem:
        """Return the primal problem on this data, with named variables and labeled constraints, without fitting.

        A kernel without a small feature map is written with a factor Φ of its Gram matrix, ΦΦᵀ = K.

        Parameters
        ----------
        X, y, sample_weight, **row_data
            As in `fit`.
        pair : tuple of two labels, optional
            With more than two classes, the two to separate. The second is +1.
        """
        return self._formulate_from_input(X, y, sample_weight, pair, **row_data).primal()

    def dual(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, pair: Any = None, **row_data: Any
    ) -> cp.Problem:
        """Return the dual problem on this data, which has the primal's optimal value. See `primal`."""
        return self._formulate_from_input(X, y, sample_weight, pair, **row_data).dual()

    # Methods that subclasses implement.

    def encode_targets(self, y: Any, sample_weight: Floats) -> tuple[Any, Any, Floats]:
        """Return the classes (or None), each row's class index (or target), and each row's total weight."""
        raise NotImplementedError

    def build_kernel(self, X: Rows, sample_weight: Floats) -> Kernel:
        """Return the kernel, with its data-dependent parameters resolved on X."""
        return Kernel("linear")

    def formulate_problem(self, K: Gram, y: Floats, weight: Floats) -> ProblemInstance:
        """Validate the formulation's parameters and bind it to the rows of one problem."""
        raise NotImplementedError

    def modify_problem(
        self, instance: ProblemInstance, data: TrainingData, pair: Pair, row_data: RowData
    ) -> ProblemInstance:
        """Return `instance` with any further terms and constraints. Side data that it does not read is an error."""
        return instance

    def set_fitted_attributes(self, data: TrainingData, solutions: list[Solution]) -> Predictor:
        """Set the subclass's fitted attributes from one solution for each of `data.pairs`, and return the predictor."""
        raise NotImplementedError

    def get_default_form(self, instance: ProblemInstance) -> str:
        """Return the form that form="auto" solves. A problem with a user's additions is certified on its primal."""
        return self._matrix_free_form if instance.formulation.is_template else "primal"

    def extract_solution(self, task: Task, form: str, result: SolverResult, iteration_count: int) -> Solution:
        """Return the fitted state of one problem."""
        return extract_solution(task, form, result, iteration_count)

    # The steps of `fit`.

    def prepare_data(self, X: Any, y: Any, sample_weight: Any, **row_data: Any) -> TrainingData:
        """Validate the input, and set `n_features_in_`, `feature_names_in_` and `classes_`."""
        X, y = validate_training_data(self, X, y, self._find_local_parameter())
        n_rows = X.shape[0]
        sample_weight = check_weights(gather_lazy(sample_weight), n_rows)
        classes, y, weight = self.encode_targets(y, sample_weight)
        kernel = self.build_kernel(X, sample_weight)
        if kernel.name == "precomputed" and X.shape[1] != n_rows:
            raise ValueError(f"A precomputed kernel matrix must be square, got shape {X.shape}.")
        row_data = check_row_data(row_data, n_rows)
        data = TrainingData(X, y, sample_weight, weight, np.arange(n_rows), n_rows, kernel, classes, row_data)
        return self._filter_rows(replace(data, cache_bytes=self.build_budget().cache_bytes))

    def build_task(self, data: TrainingData, pair: Pair) -> Task:
        """Formulate the problem for one of `data.pairs`."""
        indices, y = data.select_pair(pair)
        # Indexing with every row would only copy the arrays, which is slow on millions of rows.
        if len(indices) == len(data.rows):
            matrix, weight, rows = copy.copy(data.matrix), data.weight, data.rows
        else:
            matrix, weight, rows = data.matrix.take(indices), data.weight[indices], data.rows[indices]
        row_data = RowData(data.row_data, rows)
        instance = self.modify_problem(self.formulate_problem(Gram(matrix), y, weight), data, pair, row_data)
        row_data.require_all_read(type(self).__name__)
        return Task(instance, rows, data.n_rows, self.get_default_form(instance), self._keeps_rows)

    def solve_task(self, task: Task, budget: Budget, start: Solution | None = None) -> Solution:
        """Return the certified solution of one problem, or the best one found when a limit is reached."""
        form, config = self.resolve_form(task.default_form), self.build_solver_config()
        if form == task.default_form or form == "primal" or task.instance.formulation.is_template:
            return self.extract_solution(
                task, form, train(task, form, config, budget, start), budget.iterations
            )
        primal = task.canonicalize("primal").problem
        result = train_on_derived_dual(primal, partial(train, task, "primal"), config, budget)
        return replace(self.extract_solution(task, "primal", result, budget.iterations), form="dual")

    def build_budget(self) -> Budget:
        check_choice(self.warm_start, "warm_start", (False, True))
        return super().build_budget()

    def get_warm_starts(self) -> Mapping[Pair, Solution]:
        return getattr(self, "solutions_", {}) if self.warm_start else {}

    def fit_prepared(self, data: TrainingData, budget: Budget, starts: Mapping[Pair, Solution]) -> None:
        """Solve every problem of `data`, warm-started from `starts`, and set the fitted attributes.

        The estimator must be the unfitted one that prepared `data`, or a copy of it.
        """
        pairs, selection = data.pairs, ColumnSelection.from_data(self, data)
        selected = selection.select_data(data)
        if len(pairs) > 1:
            selected = selected.with_matrix(with_shared_blocks(selected.matrix, data.y, budget.cache_bytes))
            budget = replace(budget, cache_bytes=budget.cache_bytes / get_thread_count())
        with Progress(self.verbose, type(self).__name__, len(pairs), budget.tol) as progress:

            def solve_pair(data: TrainingData, pair: Pair) -> Solution:
                with limit_blas_threads(), data.annotate_errors(pair):
                    pair_budget = replace(budget, observer=progress.observer)
                    task, start = self.build_task(data, pair), selection.select_start(starts.get(pair))
                    return selection.restore_solution(self.solve_task(task, pair_budget, start))

            solutions = solve_pairs(solve_pair, selected, getattr(self, "n_jobs", None), progress)
        self.solutions_ = dict(zip(pairs, solutions, strict=True))
        self.solver_ = ", ".join(dict.fromkeys(solution.solver for solution in solutions))
        self.form_ = solutions[0].form
        self.n_iter_ = max(solution.n_iter for solution in solutions)
        self.predictor_ = self.set_fitted_attributes(data, solutions)
        self._finish_fit(
            KKTReport.combine({data.get_labels(pair): s.kkt for pair, s in self.solutions_.items()})
        )

    def _filter_rows(self, data: TrainingData) -> TrainingData:
        return data.drop_zero_weight_rows()

    def _find_local_parameter(self) -> str | None:
        """Return the name of a parameter whose value requires a Dask X in local memory, or None."""
        kernel = unwrap_kernel(getattr(self, "kernel", "linear"))
        if not (isinstance(kernel, str) and kernel == "linear"):
            return "kernel"
        if self.solver not in _MATRIX_FREE_SOLVERS:
            return "solver"
        return None if self.form in ("auto", self._matrix_free_form) else "form"

    def _formulate_from_input(
        self, X: Any, y: Any, sample_weight: Any, pair: Any, **row_data: Any
    ) -> ProblemInstance:
        estimator = self.copy_unfitted()
        data = estimator.prepare_data(X, y, sample_weight, **row_data)
        # The problem outlives this call, so it must not share memory with the caller's X.
        return estimator.build_task(data.copy_rows(), data.find_pair(pair)).instance

    def _predict_with(self, X: Any, postprocess: Callable[[Floats], Any]) -> Any:
        """Return `postprocess` of the decision values of X.

        For a Dask array `postprocess` runs later, so it must not read the estimator, which may be refitted.
        """
        self._require_fitted()
        return validate_and_predict(self, self.predictor_, X, postprocess)
