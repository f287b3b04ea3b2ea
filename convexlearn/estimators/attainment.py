"""Detect that a logistic or softmax loss does not attain its infimum under a user's constraints and penalty.

That is so if a feasible direction increases a margin, decreases none, and does not increase the penalty.
The certificate cannot detect it, because the gap tends to zero along such a direction.
"""

import cvxpy as cp

from convexlearn.canonicalization.conic import ConicForm, require_memory_for_cvxpy
from convexlearn.cvxpy_internals import get_node_kind
from convexlearn.errors import SeparableError
from convexlearn.estimators.task import Task
from convexlearn.estimators.training import explain_infeasibility
from convexlearn.pipeline.conic_proofs import has_recession_direction, raise_if_no_optimum
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.backend import ConicBackend


def raise_if_unattained(task: Task, budget: Budget) -> None:
    """Raise `SeparableError` if there is such a direction, or `InfeasibleError` if the constraints conflict."""
    problem, data = task.canonicalize("primal").problem, task.instance.data
    require_memory_for_cvxpy(problem)
    scores = task.instance.K.features @ problem.var_dict["w"] + problem.var_dict["b"]
    margins = cp.multiply(data["y"] if "y" in data else data["Y"], scores)
    if scores.ndim == 2:
        margins = cp.sum(margins, axis=1, keepdims=True) - scores
    constraints, objective = [*problem.constraints, margins >= 0], problem.objective.expr
    if get_node_kind(objective) == "add":
        # The terms before the loss are the penalty. A recession direction ignores constants, so any bound will do.
        constraints.append(sum(objective.args[:-1]) <= 0)
    mean_margin = ConicForm(cp.Problem(cp.Minimize(-cp.sum(margins) / margins.size), constraints))
    backend = ConicBackend(cp.CLARABEL, None, budget.derive())
    if not has_recession_direction(mean_margin.program, backend):
        return
    if problem.constraints:
        with explain_infeasibility(task, "primal", budget):
            raise_if_no_optimum(ConicForm(cp.Problem(cp.Minimize(0), problem.constraints)), backend)
    raise SeparableError(
        "The classes are separable, at least in part, along a direction that no constraint or penalty bounds, so no "
        'finite optimum exists: the loss decreases forever as the weights grow. Use a finite C with penalty="l2", or '
        "bound the weights."
    )
