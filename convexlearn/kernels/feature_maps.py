"""Explicit feature maps φ with k(x, z) = ⟨φ(x), φ(z)⟩, for the linear and polynomial kernels."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import Floats, Indices, Rows
from convexlearn.runtime.memory import require_memory


@dataclass(frozen=True)
class FeatureMap:
    """The exact map of the kernel (γ⟨x, z⟩ + c)^q. With the defaults it is the identity.

    Each feature is a monomial of degree at most q, times the square root of its multinomial coefficient.
    """

    n_columns: int
    degree: int = 1
    gamma: float = 1.0
    coef0: float = 0.0

    @property
    def is_identity(self) -> bool:
        return (self.degree, self.gamma, self.coef0) == (1, 1.0, 0.0)

    @property
    def size(self) -> int:
        """The number of features."""
        return math.comb(self.n_columns + (self.coef0 > 0) + self.degree - 1, self.degree)

    @cached_property
    def _monomials(self) -> tuple[Indices, Floats]:
        """Each feature's factors, as columns of [√c, √γ x], and its weight."""
        factors = list(combinations_with_replacement(range(self.coef0 == 0, self.n_columns + 1), self.degree))
        multinomial_coefficients = [
            math.factorial(self.degree) / math.prod(map(math.factorial, Counter(term).values()))
            for term in factors
        ]
        return np.array(factors, dtype=np.intp).reshape(len(factors), self.degree), np.sqrt(
            multinomial_coefficients
        )

    def __call__(self, X: Rows) -> Rows:
        """φ(x) for each row."""
        if self.is_identity:
            return X
        require_memory(
            float(min(self.size, 10**30)) * (16 * X.shape[0] + 200),
            f"The degree-{self.degree} feature map of {self.n_columns:,} columns ({self.size:,} features)",
            'Use form="dual", which needs no explicit features, or a lower degree.',
        )
        base = np.empty((X.shape[0], self.n_columns + 1))
        base[:, 0] = math.sqrt(self.coef0)
        base[:, 1:] = math.sqrt(self.gamma) * (X.toarray() if sp.issparse(X) else X)
        factors, weights = self._monomials
        features = np.tile(weights, (X.shape[0], 1))
        for factor in factors.T:
            features *= base.take(factor, axis=1)
        return features

    def get_feature_names(self, columns: Sequence[str]) -> list[str]:
        """Each feature's monomial, such as "a^2 b"."""
        terms = (Counter(columns[k - 1] for k in term if k) for term in self._monomials[0].tolist())
        return [
            " ".join(name if power == 1 else f"{name}^{power}" for name, power in term.items()) or "1"
            for term in terms
        ]
