"""The function that a solved problem defines."""

from typing import Any, NamedTuple

from convexlearn.arrays import Floats


class LinearFunction(NamedTuple):
    """f(x) = ⟨w, φ(x) − center⟩ + intercept, or Σ coefficients_i k(x_i, x) + intercept. Any part may be unknown.

    With several outputs, w has a column and the intercept an entry for each.
    """

    w: Floats | None = None
    intercept: Any = None
    center: Floats | None = None
    coefficients: Floats | None = None

    def get_intercept(self, center: Floats | None = None) -> Any:
        """Return the intercept on the features less `center`."""
        if center is None and self.center is None:
            return self.intercept
        shift = (0.0 if center is None else center) - (0.0 if self.center is None else self.center)
        return self.intercept + shift @ self.w  # type: ignore[operator]
