"""Docstring entries for the parameters and attributes that several estimators share."""

import inspect
import re
from textwrap import indent

#: Each parameter's type and description, in display order.
PARAMETERS = {
    "C": (
        "float",
        "Inverse regularization strength. Must be positive. The loss of row i has the weight\n"
        "C_i = C × sample weight × class weight. `math.inf` in `SVC` or `SVR` gives the hard problem.",
    ),
    "epsilon": ("float", "Half the width of the tube, in the units of y."),
    "kernel": (
        '"linear", "poly", "rbf", "sigmoid", "precomputed", callable or Clipped',
        "⟨x, z⟩, (γ⟨x, z⟩ + c)^q, exp(−γ‖x − z‖²), or the positive semidefinite part of tanh(γ⟨x, z⟩ + c).\n"
        "A callable takes two sets of rows and returns their kernel matrix.",
    ),
    "degree": ("int", "The degree q of the polynomial kernel."),
    "gamma": (
        'float, "scale" or "auto"',
        'The kernel coefficient γ. "scale" is 1 / (columns × variance of X), and "auto" is 1 / columns.',
    ),
    "coef0": ("float", "The constant term c of the polynomial and sigmoid kernels."),
    "penalty": (
        '"l2", "l1", "elasticnet", None or callable',
        "The regularization term: ½‖w‖², ‖w‖₁, ρ‖w‖₁ + ½(1 − ρ)‖w‖², none, or a convex function of `v`\n"
        "as in `constraints`.",
    ),
    "l1_ratio": ("float or None", "The mixing parameter ρ of elastic-net regularization, in [0, 1]."),
    "constraints": (
        "dict or None",
        "Maps names to functions of `v` that return a convex CVXPY constraint or a list of them, such as\n"
        '`{"up": lambda v: v.w[0] >= 0}`. See `constraints.Variables` for `v`, and that module for predefined\n'
        "constraints. A one-vs-one classifier supports them, and a penalty function, for two classes only.",
    ),
    "class_weight": (
        'dict, "balanced" or None',
        'Multiplies C by class. "balanced" gives each class the same total weight.',
    ),
    "decision_function_shape": (
        '"ovr" or "ovo"',
        "With more than two classes, `decision_function` has a column for each class or for each pair.",
    ),
    "break_ties": ("bool", "Whether a tied vote goes to the most confident class, not the first."),
    "form": ('"auto", "primal" or "dual"', "Which problem is passed to the solver."),
    "solver": (
        "str",
        '"auto", a built-in solver, or an installed CVXPY solver such as "OSQP" or "CLARABEL".',
    ),
    "solver_options": ("dict or None", "Keyword arguments for a CVXPY solver."),
    "tol": ("float", "The largest relative duality gap that is certified."),
    "max_iter": (
        "int or None",
        "The iteration limit for each problem. Reaching it emits a warning, and `kkt_.ok` is False.",
    ),
    "max_time": (
        "float or None",
        "The time limit for the whole fit in seconds, with the same effect as `max_iter`.",
    ),
    "warm_start": (
        "bool",
        "Whether the built-in solvers start from the previous solution, if the row count is unchanged.\n"
        "A problem with constraints, another penalty or a radius is never warm-started.",
    ),
    "cache_size": ("float", "The size of the kernel cache in megabytes."),
    "n_jobs": (
        "int or None",
        "The number of joblib jobs for pairs of classes. None uses as many threads as BLAS may use.",
    ),
    "verbose": ("bool", "Whether to show a progress bar with the current gap."),
}

_COMMON_ATTRIBUTES = """\
kkt_ : KKTReport
    The optimality certificate. It and the attributes that describe the solution are read-only.
solver_, form_ : str
    The solver that was used, and the form that it solved.
n_iter_ : int
    The largest iteration count among the problems.
"""
_MODIFIABLE_ATTRIBUTES = """\
shadow_prices_ : dict
    For each of `constraints`, the decrease of the objective per unit of relaxation: a number, an array
    for a vector constraint, or a list for a list. An equality is relaxed in the improving direction.
"""
_KERNEL_ATTRIBUTES = """\
coef_ : ndarray of shape (problems, features)
    w, where the kernel has explicit features.
intercept_ : ndarray of shape (problems,)
intercept_interval_ : ndarray of shape (2,) or (problems, 2)
    The interval of optimal b. `intercept_` is its midpoint.
margin_ : float or ndarray
    2 / ‖w‖.
support_, support_vectors_, n_support_, dual_coef_
    As in scikit-learn's SVMs.
multipliers_, slacks_, roles_, solution_
    For two classes or regression: the dual variables, slack and `Role` of every row, and the `Solution`.
pairs_ : dict
    For a classifier, the `Solution` of each pair of labels.
kernel_
    The kernel, with γ resolved.
"""


def add_shared_docs[Estimator: type](cls: Estimator) -> Estimator:
    """Add the shared entries to a class docstring's Parameters and Attributes sections, after its existing ones."""
    summary, *parts = re.split(r"^(\w+)\n-+\n", inspect.cleandoc(cls.__doc__ or ""), flags=re.MULTILINE)
    own_sections = {title: text.strip() + "\n" for title, text in zip(parts[::2], parts[1::2], strict=True)}
    parameters, signature = own_sections.pop("Parameters", ""), inspect.signature(cls).parameters
    for name, (type_name, description) in PARAMETERS.items():
        if name in signature and not re.search(rf"^{name} :", parameters, re.MULTILINE):
            parameters += f"{name} : {type_name}, default={signature[name].default!r}\n"
            parameters += f"{indent(description, '    ')}\n"
    attributes = (
        own_sections.pop("Attributes", "")
        + _COMMON_ATTRIBUTES
        + _KERNEL_ATTRIBUTES * hasattr(cls, "solution_")
    )
    attributes += _MODIFIABLE_ATTRIBUTES * hasattr(cls, "shadow_prices_")
    sections = {"Parameters": parameters, "Attributes": attributes} | own_sections
    body = "\n".join(f"{title}\n{'-' * len(title)}\n{text}" for title, text in sections.items())
    cls.__doc__ = f"{summary.strip()}\n\n{body}"
    return cls
