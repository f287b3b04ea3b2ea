"""The exceptions raised when no certified solution can be returned."""

from typing import Any


class InfeasibleError(ValueError):
    """No model satisfies the constraints.

    Attributes
    ----------
    witness : Witness or None
        The certificate of infeasibility: row indices and weights. For a hard margin, each class's weights
        sum to 1 and the two weighted means coincide in feature space.
    smallest_epsilon : float or None
        For a hard tube, the smallest feasible epsilon.
    largest_nu : float or None
        For a nu formulation, the largest feasible nu.
    constraints : tuple of str
        The names of the constraints that contradict each other.
    """

    def __init__(
        self,
        message: str,
        *,
        witness: Any = None,
        smallest_epsilon: float | None = None,
        largest_nu: float | None = None,
        constraints: tuple[str, ...] = (),
    ) -> None:
        super().__init__(message)  # for a BeyondPrecisionError, this sets `report`
        self.witness = witness
        self.smallest_epsilon = smallest_epsilon
        self.largest_nu = largest_nu
        self.constraints = constraints


class SeparableError(InfeasibleError):
    """An unpenalized logistic or softmax loss does not attain its infimum, because the classes are separable."""

    def __init__(self, message: str, *, separator: Any = None) -> None:
        super().__init__(message)
        #: For the solvers: a θ with only positive margins, or None.
        self.separator = separator


class UnsupportedAtomError(ValueError):
    """No dual can be derived, because an atom, a constraint or a variable attribute has no known conjugate."""

    def __str__(self) -> str:
        return (
            f"Cannot derive a dual: {self.args[0]} is not supported. "
            "Restate it with the atoms listed in docs/duality.md."
        )


class UnboundedError(ValueError):
    """The objective improves without limit, so the problem has no optimum."""


class NotConvexError(ValueError):
    """The problem is not convex, so no duality gap can certify a solution."""


class NotCertifiedError(RuntimeError):
    """No solver found a point whose duality gap is within the tolerance.

    Attributes
    ----------
    report : KKTReport or None
        The certificate of the best point found.
    """

    def __init__(self, message: str, *, report: Any = None) -> None:
        super().__init__(message)
        self.report = report


class BeyondPrecisionError(InfeasibleError, NotCertifiedError):
    """Hard constraints can be satisfied, if at all, only with multipliers too large to certify in float64.

    The RBF kernel can fit any targets on distinct rows, but noisy ones often need multipliers above 1e10.
    The two means of its `witness` nearly coincide.
    """


class TooLargeError(MemoryError, ValueError):
    """The input exceeds a size limit. The message gives the required size and the remedy."""
