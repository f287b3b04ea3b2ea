"""The progress bar behind `verbose=True`."""

import math
from collections.abc import Callable
from typing import Any, Self

from convexlearn.certificates.report import KKTReport
from convexlearn.estimators.solution import Solution


class Progress:
    """A progress bar. It shows log(gap) / log(tol) for one problem, and the solved count for several."""

    def __init__(self, enabled: bool, title: str, n_problems: int, tol: float) -> None:
        self._bar: Any = None
        self._tol, self._counts_problems, self._max_gap = tol, n_problems > 1, 0.0
        if enabled:
            from tqdm.auto import tqdm  # Deferred: the import is slow and probes for ipywidgets.

            bar_format = None if self._counts_problems else "{l_bar}{bar}| {elapsed}{postfix}"
            self._bar = tqdm(total=n_problems, desc=title, unit="pair", bar_format=bar_format, miniters=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def __getstate__(self) -> dict[str, Any]:
        # The bar cannot be pickled for a worker process.
        return vars(self) | {"_bar": None}

    @property
    def observer(self) -> Callable[[int, float, float], None] | None:
        """The callback that receives the iteration count and the primal and dual objectives."""
        return None if self._bar is None else self._record_iteration

    def _record_iteration(self, iterations: int, primal: float, dual: float) -> None:
        gap = abs(primal - dual) / (abs(primal) or 1.0)
        self._bar.set_postfix_str(f"gap {gap:.1e}", refresh=False)
        fraction = 0.0
        if gap < 1 and not self._counts_problems:
            fraction = math.log(max(gap, self._tol)) / math.log(self._tol)
        # The integer 0 comes first, so that a count of problems stays an integer.
        self._bar.update(max(0, 0.99 * fraction - self._bar.n))

    def record_solution(self, solution: Solution) -> Solution:
        """Record a solved problem and return it."""
        self.record_report(solution.kkt)
        return solution

    def record_report(self, report: KKTReport) -> None:
        """Record the certificate of a solved problem. The bar shows the largest gap so far."""
        if self._bar is not None:
            self._max_gap = max(self._max_gap, report.relative_gap)
            self._bar.set_postfix_str(f"gap {self._max_gap:.1e}", refresh=False)
            self._bar.update(1 if self._counts_problems else (1 - self._bar.n) * report.ok)
