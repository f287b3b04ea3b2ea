"""The base class of linear models: their coefficients, and the parameters of the first-order solvers."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from convexlearn.estimators.data import TrainingData
from convexlearn.estimators.extraction import extract_linear_solution
from convexlearn.estimators.fitted_state import build_coefficients
from convexlearn.estimators.modifiable import Modifiable
from convexlearn.estimators.parameters import check_number
from convexlearn.estimators.predictor import Predictor
from convexlearn.estimators.solution import Solution
from convexlearn.estimators.task import Task
from convexlearn.pipeline.registry import TEACHING_SOLVER_NAMES
from convexlearn.pipeline.result import SolverConfig, SolverResult


class LinearModel(Modifiable):
    """An estimator of f(x) = ⟨w, x⟩ + b."""

    learning_rate: float | None = None
    random_state: Any = None
    _matrix_free_form = "primal"
    _keeps_rows = False

    def build_solver_config(self) -> SolverConfig:
        config = super().build_solver_config()
        if self.learning_rate is not None:
            check_number(self.learning_rate, "learning_rate")
            if self.solver not in TEACHING_SOLVER_NAMES:
                raise ValueError(
                    f"solver={self.solver!r} does not use learning_rate. Set learning_rate=None, or use solver="
                    '"gradient_descent" or "sgd" ("mistake_driven" for Perceptron).'
                )
        generator = check_random_state(self.random_state)
        if self.solver not in TEACHING_SOLVER_NAMES:
            return config
        seed = None if self.random_state is None else int(generator.randint(2**31 - 1))
        return replace(config, options={"learning_rate": self.learning_rate, "seed": seed})

    def extract_solution(self, task: Task, form: str, result: SolverResult, iteration_count: int) -> Solution:
        return extract_linear_solution(task, form, result, iteration_count)

    def set_fitted_attributes(self, data: TrainingData, solutions: list[Solution]) -> Predictor:
        """Set one row of `coef_` for each output. With several pairs, each is positive for its first class."""
        sign = 1.0 if len(solutions) == 1 else -1.0
        if isinstance(solutions[0].stored_w, np.ndarray):
            self.coef_ = build_coefficients(solutions)
        self.intercept_: Any = sign * np.ravel([solution.intercept for solution in solutions]) + 0.0
        if (history := getattr(solutions[0], "history", None)) is not None:
            self.history_ = history
        return Predictor.from_solutions(data.kernel, solutions, None, [])
