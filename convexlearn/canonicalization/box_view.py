"""The coordinates in which a `BoxQP` is solved and certified: its kernel, or centered explicit features."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from convexlearn.arrays import EPS, Floats
from convexlearn.canonicalization.box_layout import BoxLayout
from convexlearn.canonicalization.model import LinearFunction
from convexlearn.certificates.box import project_on_equalities
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.kernels.row_cache import add_row_cache
from convexlearn.problems.box_qp import BoxQP, Point
from convexlearn.problems.canonical import CanonicalPoint, Key
from convexlearn.problems.groups import center_multipliers, find_groups
from convexlearn.problems.objectives import compute_best_responses
from convexlearn.problems.transforms import center_features, replace_gram_with_features

#: The most entries of a feature map that is formed only because its kernel loses too many digits.
_MAX_FALLBACK_ENTRIES = 5e7
#: A general solver's row counts as on a kink within this fraction of the size of a score.
_KINK_WIDTH = 1e-5


@dataclass(frozen=True, eq=False)
class BoxView:
    """`layout.problem` in equivalent coordinates. Its features are those of the layout less `center`."""

    layout: BoxLayout
    problem: BoxQP
    center: Floats | None

    @classmethod
    def from_features(
        cls, layout: BoxLayout, features: FeatureMatrix | None, center: Floats | None = None
    ) -> BoxView:
        """Return the view with explicit weights on `features`, centered on `center` or on a typical row."""
        problem = layout.problem
        if features is None or layout.is_stacked:
            return cls(layout, problem, layout.center)
        problem = problem if problem.gram is None else replace_gram_with_features(problem, features)
        if problem.intercept is None:
            return cls(layout, problem, None)
        centered, center = (
            features.center_columns() if center is None else (features.subtract_center(center), center)
        )
        return cls(layout, problem if center is None else center_features(problem, centered, center), center)

    @property
    def has_explicit_successor(self) -> bool:
        """Whether a later view has explicit features, which see differences that this kernel rounds away."""
        return self.problem.gram is not None and _has_fallback_features(self.layout.problem)

    def normalize(self, point: Point) -> Point:
        """Choose, among equally good points, the midpoint of each free multiplier and exact bounds and zeros."""
        problem, pins = self.problem, self.layout.pins
        z, theta = point = self.center_multipliers(point)[0]
        if pins is None:
            return point
        theta = pins.apply(problem, z, theta)
        # A weight that is zero at the optimum, but that no bound holds there, is left as rounding error.
        effects = (np.abs(theta) * np.maximum(problem.column_magnitudes, problem.ridge**0.5))[
            : problem.n_features
        ]
        theta[np.flatnonzero(effects <= EPS * effects.max(initial=0))] = 0
        return Point(z, theta)

    def center_multipliers(self, point: Point) -> tuple[Point, Floats, Floats]:
        """Apply `center_multipliers`. If the equalities overlap, move only the intercept."""
        problem, count = self.problem, self.problem.equalities.shape[1]
        if find_groups(problem) is not None or not self.layout.intercepts:
            return center_multipliers(problem, point)
        is_intercept = np.arange(count) == next(iter(self.layout.intercepts))
        is_kept, theta = np.r_[np.ones(problem.n_features, bool), is_intercept], point.theta.copy()
        reduced = replace(
            problem,
            linear=problem.linear + problem.equalities[:, ~is_intercept] @ theta[~is_kept],
            equalities=problem.equalities[:, is_intercept],
            ridge=problem.ridge[is_kept],
            offset=problem.offset[is_kept],
        )
        (z, theta[is_kept]), fall, rise = center_multipliers(reduced, Point(point.z, theta[is_kept]))
        return Point(z, theta), np.where(is_intercept, fall, 0.0), np.where(is_intercept, rise, 0.0)

    def compute_coefficients(self, z: Floats) -> Floats:
        """Return the coefficient β of each training row."""
        layout = self.layout
        beta = np.bincount(
            layout.data_rows, layout.data_scale * z, 0 if layout.matrix is None else layout.matrix.shape[0]
        )
        for block_index, product in layout.other_products:
            multipliers = layout.stack.sum_pieces(z * layout.row_scale)[block_index]
            beta -= product.inner.values * product.outer.transpose().apply(multipliers)
        return beta if layout.coefficient_scale == 1 else layout.coefficient_scale * beta

    def get_weights(self, point: Point) -> Floats:
        """Return w, which is empty in a view on a kernel."""
        layout = self.layout
        other_count = layout.feature_count - (
            0 if layout.weights_key is None else layout.columns[layout.weights_key].stop
        )
        return layout.gain * point.theta[: self.problem.n_features - other_count]

    def get_function(self, point: Point) -> LinearFunction:
        """Return the function whose values on the training rows the problem's rows read."""
        width = self.problem.n_features
        intercept = sum(ratio * float(point.theta[width + k]) for k, ratio in self.layout.intercepts.items())
        w = self.get_weights(point) if width else None
        return LinearFunction(w, intercept + 0.0, self.center, self.compute_coefficients(point.z))

    def build_point(self, z: Floats, multipliers: Floats, w: Floats | None = None) -> Point:
        """Return the point with the equalities' `multipliers`, as stated on features that are not centered.

        `w` holds the weights and any other variables among the features. It defaults to what z implies.
        """
        problem, width = self.problem, self.problem.n_features
        if w is None:
            ridge = problem.ridge[:width]
            weights = (problem.multiply_design_transpose(z) - problem.offset)[:width] / np.where(
                ridge > 0, ridge, np.inf
            )
        else:
            weights = w / self.layout.gain
        return Point(z, self._shift_intercept(np.concatenate([weights, multipliers]), 1.0))

    def _shift_intercept(self, theta: Floats, sign: float) -> Floats:
        if self.center is not None:
            column, ratio = next(iter(self.layout.intercepts.items()))
            shift = self.layout.gain * float(self.center @ theta[: len(self.center)]) / ratio
            theta[self.problem.n_features + column] += sign * shift
        return theta

    def to_canonical(self, point: Point) -> CanonicalPoint:
        """Return the point by block. Weights on a factor of K are given by their coefficients β instead."""
        layout, problem, result = self.layout, self.problem, CanonicalPoint()
        theta = self._shift_intercept(point.theta.copy(), -1.0)
        shift = len(theta) - max((span.stop for span in layout.columns.values()), default=0)
        for key, span in layout.columns.items():
            if key == layout.weights_key and layout.problem.gram is not None:
                result.values[key] = result.products[key] = self.compute_coefficients(point.z)
                continue
            span = slice(span.start + shift, span.stop + shift)
            gain, stated = layout.gain if key == layout.weights_key else 1.0, layout.stated_costs[key]
            result.values[key] = gain * theta[span]
            result.products[key] = stated[0] * result.values[key] + stated[1]
        layout.stack.add_to(
            result, point.z * layout.row_scale, -problem.compute_scores(point) / layout.row_scale
        )
        return result

    def from_canonical(self, given: CanonicalPoint, default_z: Floats | None = None) -> Point:
        """Return the point with the given values. Missing weights follow from z, and other values are zero."""
        layout, problem = self.layout, self.problem
        z = np.clip(0.0, problem.lower, problem.upper) if default_z is None else default_z
        z = layout.stack.split_multipliers(given, z * layout.row_scale) / layout.row_scale
        values = [
            given.values.get(key, np.zeros(span.stop - span.start)) for key, span in layout.columns.items()
        ]
        w, multipliers = np.split(np.concatenate([np.zeros(0), *values]), [layout.feature_count])
        has_weights = layout.weights_key in given.values and len(w) == problem.n_features
        return self.build_point(z, multipliers, w if has_weights else None)

    def has_hidden_values(self, given: CanonicalPoint) -> bool:
        """Return whether some of z is not given, as CVXPY keeps no multipliers for atoms and attributes."""
        return not self.layout.stack.find_stated(given).all()

    def estimate_point(self, given: CanonicalPoint) -> Point:
        """Return `from_canonical(given)`, with the hidden part of z estimated from the optimality conditions."""
        layout, problem, point = self.layout, self.problem, self.from_canonical(given)
        if not self.has_hidden_values(given) or (
            problem.gram is not None and layout.weights_key not in given.values
        ):
            return point
        if problem.gram is not None and layout.matrix is not None:
            return Point(
                BoxView.from_features(layout, layout.matrix.get_features()).estimate_point(given).z,
                point.theta,
            )
        is_hidden, scores = ~layout.stack.find_stated(given), problem.compute_scores(point)
        is_on_kink = (
            is_hidden
            & (problem.curvature == 0)
            & (np.abs(scores + problem.linear) <= _KINK_WIDTH * problem.score_scale)
        )
        best = np.nan_to_num(compute_best_responses(problem, scores), posinf=0, neginf=0)
        z = np.where(is_hidden, np.clip(best, problem.lower, problem.upper), point.z)
        reach = np.abs(z).max() or 1.0
        z = np.where(
            is_on_kink, (np.maximum(problem.lower, z - reach) + np.minimum(problem.upper, z + reach)) / 2, z
        )
        movable = replace(
            problem,
            lower=np.where(is_on_kink, problem.lower, z),
            upper=np.where(is_on_kink, problem.upper, z),
        )
        for _ in range(3):  # Each projection may stop some variables at their bounds.
            z = project_on_equalities(movable, z, problem.compute_imbalance(Point(z, point.theta)))[0]
        return Point(z, point.theta)

    def locate(self, index: int) -> tuple[Key, int]:
        """Return the block and the entry of a dual variable."""
        return self.layout.stack.locate(index)


def iterate_box_views(layout: BoxLayout, cache_bytes: float = 0) -> Iterator[BoxView]:
    """Yield the view on explicit features. Without them, yield the kernel, then whatever keeps more digits."""
    problem = layout.problem
    if problem.gram is None:
        yield BoxView.from_features(layout, problem.features)
        return
    # A linear system shares the memory with its preconditioner.
    gram = add_row_cache(problem.gram, cache_bytes / (1 + problem.is_linear_system))
    yield BoxView(layout, problem if gram is problem.gram else replace(problem, gram=gram), None)
    if (precise := problem.gram.with_higher_precision()) is not None:
        yield BoxView(layout, replace(problem, gram=precise), None)
    if _has_fallback_features(problem):
        yield BoxView.from_features(layout, problem.gram.get_explicit_features(math.inf))


def _has_fallback_features(problem: BoxQP) -> bool:
    gram = problem.gram
    return (
        gram is not None
        and gram.explicit is not None
        and gram.explicit[0].size * gram.shape[0] <= _MAX_FALLBACK_ENTRIES
    )
