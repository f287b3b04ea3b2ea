"""Momentum for decomposition, which converges slowly when the free variables far outnumber a working set.

After each pass over the free variables, it minimizes over the span of the last two passes' steps, as the memory
gradient method does (Miele and Cantrell, 1969). The gradient changes along those steps are already known, so kernel
values are needed only for the variables that are clipped to a bound.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import EPS, Floats, Indices, Mask
from convexlearn.solvers.box.group_sums import GroupSumForm

_HISTORY_LENGTH = 2
#: Clipping increases the objective. The next pass recovers if at most this fraction of the free variables is clipped.
_MAX_CLIPPED_FRACTION = 0.3


class Extrapolation(NamedTuple):
    """A new `u`. Its gradient differs by `gradient_change`, plus the effect of adding `corrections` to `clipped`."""

    u: Floats
    gradient_change: Floats
    clipped: Indices
    corrections: Floats


class Extrapolator:
    """The points and gradients at the ends of the last passes of one sweep."""

    def __init__(self, form: GroupSumForm) -> None:
        self._form, self._max_clipped_fraction = form, _MAX_CLIPPED_FRACTION
        self._points: list[Floats] = []
        self._gradients: list[Floats] = []

    def extrapolate_point(
        self, u: Floats, active: Indices, gradient: Floats, multipliers: Floats, free: Mask
    ) -> Extrapolation | None:
        """Record the end of a pass, and return the extrapolated point unless it is rejected.

        `gradient`, `multipliers` (of each variable's group) and `free` have one entry per `active` variable.
        """
        full_gradient = np.zeros(len(u))
        full_gradient[active] = gradient
        points, gradients = self._points[-_HISTORY_LENGTH:], self._gradients[-_HISTORY_LENGTH:]
        self._points, self._gradients = [*points, u.copy()], [*gradients, full_gradient]
        if not points:
            return None
        steps, gradient_changes = u - np.array(points), gradient - np.array(gradients)[:, active]
        slopes = gradient - multipliers
        if steps[-1, active] @ (slopes - gradient_changes[-1] / 2) > 0:  # The objective has increased.
            self._max_clipped_fraction /= 4
            return None
        free_steps = steps[:, active] * free
        hessian = free_steps @ gradient_changes.T
        weights = -np.linalg.lstsq((hessian + hessian.T) / 2, free_steps @ slopes, rcond=1e-10)[0]
        if not weights @ free_steps @ slopes < 0:
            return None
        unclipped, new_u, free_variables = u + weights @ steps, u.copy(), active[free]
        lower, upper = self._form.problem.lower[free_variables], self._form.problem.upper[free_variables]
        new_u[free_variables] = np.clip(unclipped[free_variables], lower, upper)
        new_u = self._form.enforce_sums(new_u, active)
        clipped = np.flatnonzero(np.abs(new_u - unclipped) > 4 * EPS * np.abs(new_u).max())
        if len(clipped) > self._max_clipped_fraction * len(free_variables):
            return None
        return Extrapolation(new_u, weights @ gradient_changes, clipped, (new_u - unclipped)[clipped])
