"""The tolerance and the resource limits of a solve."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from convexlearn.runtime.cancellation import CancelEvent, get_cancel_event


@dataclass
class Budget:
    """The target relative gap, the user's limits, and the number of iterations spent on one problem."""

    tol: float = 1e-6
    max_iter: int | None = None
    #: A value of `time.time()`.
    deadline: float = math.inf
    cache_bytes: float = 2.0**30
    #: Called with the iteration count, the primal objective and the dual objective.
    observer: Callable[[int, float, float], None] | None = None
    iterations: int = 0
    #: Set when the call that this budget belongs to is interrupted, or fails on another thread.
    cancel_event: CancelEvent = field(default_factory=get_cancel_event, repr=False, compare=False)

    @property
    def exhausted(self) -> bool:
        """Whether `max_iter` or `deadline` is reached. Raises `Cancelled` if `cancel_event` is set."""
        self.cancel_event.raise_if_set()
        return self.limit_iterations(1) == 0 or time.time() >= self.deadline

    @property
    def seconds_left(self) -> float | None:
        return None if self.deadline == math.inf else self.deadline - time.time()

    def limit_iterations(self, iterations: int) -> int:
        """Return `iterations`, capped at the number that `max_iter` still permits."""
        if self.max_iter is None:
            return iterations
        return max(min(iterations, self.max_iter - self.iterations), 0)

    def derive(self, tol: float | None = None) -> Budget:
        """Return a budget for auxiliary work: the same deadline, cache size and event, no max_iter or observer."""
        return replace(self, tol=self.tol if tol is None else tol, max_iter=None, observer=None, iterations=0)

    def report_objectives(self, primal: float, dual: float) -> None:
        """Report the current objectives to `observer`."""
        if self.observer is not None:
            self.observer(self.iterations, primal, dual)
