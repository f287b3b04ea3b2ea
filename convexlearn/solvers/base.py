"""The interface that our solvers and CVXPY's share."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from convexlearn.solvers.budget import Budget


@dataclass
class SolverRun:
    """What a solver is given beside the problem, and what it records beside its points.

    Attributes
    ----------
    start : point or None
        A point to begin near. After each solver it is that solver's last point.
    options : dict
        The options of a named solver.
    center : ndarray or None
        What has been subtracted from the features, for a rule that is defined on the original ones.
    diagnostics : dict
        Results of the teaching algorithms, such as "history".
    failure : str
        Why a general solver gave no point.
    is_truncated : bool
        Whether a general solver stopped at a limit that the user set in its options.
    """

    budget: Budget
    start: Any = None
    options: Mapping[str, Any] = field(default_factory=dict)
    center: Any = None
    diagnostics: dict[str, Any] = field(default_factory=dict)
    failure: str = ""
    is_truncated: bool = False


@dataclass(frozen=True)
class Solver:
    """A method for one structure of problem. It yields points that may be optimal, and the certificate decides.

    Attributes
    ----------
    supports : callable
        Whether the method can be run on a problem.
    iterate : callable
        Yields better and better points. It counts its iterations in the run's budget, and stops when that is
        exhausted.
    is_preferred : callable
        Whether solver="auto" tries it on a problem that it supports.
    is_exact : bool
        Whether its points have exact zeros and bounds. Other points are polished.
    """

    name: str
    supports: Callable[[Any], bool]
    iterate: Callable[[Any, SolverRun], Iterator[Any]]
    is_preferred: Callable[[Any], bool] = lambda problem: True
    is_exact: bool = True
