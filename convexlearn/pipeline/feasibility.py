"""Prove that the hard constraints of a `BoxQP` cannot all hold, or that those of its dual cannot."""

import cvxpy as cp
import numpy as np

from convexlearn.canonicalization.box_view import BoxView, iterate_box_views
from convexlearn.canonicalization.canonicalize import Canonicalization
from convexlearn.canonicalization.conic import ConicForm
from convexlearn.errors import InfeasibleError
from convexlearn.pipeline.conic_proofs import raise_if_no_optimum
from convexlearn.problems.box_qp import Point
from convexlearn.problems.groups import find_groups, is_trivially_feasible
from convexlearn.solvers.box.rays import Ray, find_near_ray, find_ray, find_ray_in_duplicate_rows
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.backend import ConicBackend

#: A multiple of a ray beside which every finite part of a multiplier is negligible.
_RAY_LENGTH = 1e60


class RayFoundError(InfeasibleError):
    """A view's hard constraints cannot all hold, as `ray` proves. Entry points restate it for their problem."""

    def __init__(self, view: BoxView, ray: Ray) -> None:
        super().__init__("The dual is unbounded, so the primal is infeasible.")
        self.view, self.ray = view, ray

    def find_constraint_names(self, canonical: Canonicalization) -> tuple[str, ...]:
        """Return the names of the constraints whose multipliers grow along the ray."""
        assert canonical.inverse is not None
        z = np.where(np.abs(self.ray.z) > 1e-14 * np.abs(self.ray.z).max(), self.ray.z, 0.0)
        point = self.view.to_canonical(Point(_RAY_LENGTH * z, np.zeros(len(self.view.problem.ridge))))
        values = canonical.inverse.get_values(point, canonical.inverse.reader.constraints)
        return tuple(
            dict.fromkeys(canonical.get_name(key) for key, z in values.items() if np.abs(z).max() > 1e30)
        )


class RaySearch:
    """Looks for a verified Farkas ray as points fail, and raises `RayFoundError` when it has one.

    Problems on plain arrays are left to the cone program's proof, which does not depend on the units of a row.
    """

    def __init__(self, canonical: Canonicalization, budget: Budget) -> None:
        self._budget, self._layout = budget, canonical.box if canonical.smooth is None else None
        layout = self._layout
        self._is_active = bool(
            layout and layout.matrix and not layout.problem.is_bounded and canonical.lazy_constants
        )
        self._searched: set[int] = set()
        self._near: tuple[BoxView, Ray] | None = None

    def check_repeated_rows(self) -> None:
        """Look for equal rows that contradict each other, which is quick."""
        if not self._is_active or self._layout is None or (gram := self._layout.problem.gram) is None:
            return
        if (ray := find_ray_in_duplicate_rows(self._layout.problem)) is not None:
            if not gram.strictly_definite:  # Other rows may contradict each other by more.
                self.search_from_scratch()
            raise RayFoundError(next(iterate_box_views(self._layout)), ray)

    def check_point(self, view: object, point: Point) -> None:
        """Search once for each view, and remember a failed point that tends to a ray."""
        if not (self._is_active and isinstance(view, BoxView)) or view.has_explicit_successor:
            return
        if (near := find_near_ray(view.problem, point.z)) is not None:
            self._near = view, near
        if id(view.problem) not in self._searched:
            self._searched.add(id(view.problem))
            self._raise(view, find_ray(view.problem, self._budget, point.z))

    def search_from_scratch(self) -> None:
        if self._is_active and self._layout is not None:
            view = next(view for view in iterate_box_views(self._layout) if not view.has_explicit_successor)
            self._raise(view, find_ray(view.problem, self._budget.derive()))

    def raise_if_near(self) -> None:
        """Raise if a failed point came so near a ray that float64 cannot tell the difference."""
        if self._near is not None:
            self._raise(*self._near)

    @staticmethod
    def _raise(view: BoxView, ray: Ray | None) -> None:
        if ray is not None:
            raise RayFoundError(view, ray)


def find_dual_defect(canonical: Canonicalization, budget: Budget) -> str:
    """Return why our solvers should not be given a `BoxQP` whose dual they cannot trust to be regular, or ""."""
    if canonical.smooth is not None or canonical.box is None:
        return ""
    problem = canonical.box.problem
    count, sizes = problem.equalities.shape[1], np.abs(problem.equalities).max(axis=0)
    if not is_trivially_feasible(problem):
        if canonical.is_transposed and canonical.problem.constraints:
            # The constraints alone hold no Gram matrix, and a general solver names those that contradict.
            constraints = ConicForm(cp.Problem(cp.Minimize(0), canonical.problem.constraints))
            raise_if_no_optimum(constraints, ConicBackend(cp.CLARABEL, None, budget.derive()))
        elif find_groups(problem) is not None and problem.ridge[: problem.n_features].all():
            return "its objective appears to be unbounded"
    # Our solvers can give dependent equalities huge multipliers that cancel.
    if count > 1 and not (sizes.all() and np.linalg.matrix_rank(problem.equalities / sizes) == count):
        return "its equalities are linearly dependent"
    return ""
