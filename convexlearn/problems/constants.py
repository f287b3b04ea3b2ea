"""Lazy CVXPY leaves: the Gram matrix K, its features Φ, and the weights w = Φᵀβ."""

import math
import weakref
from functools import cached_property
from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr, solve_triangular

from convexlearn.arrays import Floats
from convexlearn.cvxpy_internals import LazyConstant, LazyVariable
from convexlearn.errors import TooLargeError
from convexlearn.kernels.combinations import combine_matrices
from convexlearn.kernels.definiteness import check_support_convexity, factorize
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.kernels.functions import resolve_kernel
from convexlearn.kernels.matrices import KernelMatrix
from convexlearn.kernels.training import build_training_matrix
from convexlearn.kernels.validation import check_rows
from convexlearn.runtime.memory import require_memory

#: A primal on a dense factor of K takes time that grows as the cube of the rows.
LARGEST_FACTORED = 4000


class Gram(LazyConstant):
    """The Gram matrix K_ij = k(x_i, x_j), as a CVXPY constant that is formed only if a solver needs it.

    `cl.solve` reads a problem that uses it in `cp.quad_form` without ever forming it. In any other
    expression, and under any of CVXPY's solvers, it is an ordinary positive semidefinite constant.
    Positive multiples and sums, such as `K / 2` and `K1 + 3 * K2`, are lazy Grams too.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        The rows, or the matrix itself when `kernel="precomputed"`.
    kernel, gamma, degree, coef0
        As in `SVC`.
    name : str, default="K"
        The symbol that `cl.show` prints.

    Examples
    --------
    >>> import convexlearn as cl
    >>> cl.Gram([[1, 0], [1, 2]], kernel="linear").value
    array([[1., 1.],
           [1., 5.]])
    """

    #: The (weight, Gram) pairs of a multiple or sum. Empty for the Gram of a single kernel.
    terms: tuple[tuple[float, Gram], ...] = ()
    # Weak, because `Features.gram` is strong and a cycle would keep both matrices in memory.
    _features_reference: weakref.ref[Features] | None = None

    def __init__(
        self,
        X: Any,
        kernel: Any = "rbf",
        *,
        gamma: Any = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        name: str = "K",
    ) -> None:
        if not isinstance(X, KernelMatrix):
            # Copy, so that later writes to the caller's array do not change the constant.
            X = check_rows(X, copy=True, kernel=kernel)
            X = build_training_matrix(resolve_kernel(kernel, gamma, degree, coef0, X), X)
        self.matrix: KernelMatrix = X
        super().__init__(self.matrix.shape, name)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_features_reference": None}

    @property
    def features(self) -> Features:
        """A lazy constant Φ with ΦΦᵀ = K: the kernel's own features if they are few, else an n × n factor."""
        features = None if self._features_reference is None else self._features_reference()
        if features is None:
            suffix = self.name().removeprefix("K") if self.name().startswith("K") else f"_{self.name()}"
            features = Features(self._explicit_features, f"Phi{suffix}", gram=self)
            self._features_reference = weakref.ref(features)
        return features

    @cached_property
    def _explicit_features(self) -> FeatureMatrix | None:
        return self.matrix.get_explicit_features()

    @cached_property
    def factor(self) -> FeatureMatrix:
        """The pivoted Cholesky factor of K, padded to n × n with zero columns."""
        require_factorable(self.shape[0])
        factor = factorize(self.matrix)
        return FeatureMatrix(np.pad(factor, [(0, 0), (0, self.shape[0] - factor.shape[1])]))

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Gram) and other.shape == self.shape:
            return _combine_grams((1.0, self), (1.0, other))
        return super().__add__(other)

    def __mul__(self, other: Any) -> Any:
        return _combine_grams((float(other), self)) if _is_positive_number(other) else super().__mul__(other)

    def __rmul__(self, other: Any) -> Any:
        # With a Constant on the left, `other * self` would dispatch to this method again.
        return self * other if _is_positive_number(other) else cp.Expression.cast(other).__mul__(self)

    def __truediv__(self, other: Any) -> Any:
        return self * (1 / float(other)) if _is_positive_number(other) else super().__truediv__(other)

    @cached_property
    def _dense(self) -> Any:
        return self.matrix.to_dense()

    def materialize(self) -> Any:
        return self._dense

    def is_psd(self) -> bool:
        return True

    is_symmetric = is_hermitian = is_psd

    def is_nsd(self) -> bool:
        return False


def _is_positive_number(value: Any) -> bool:
    scalar = value[()] if isinstance(value, np.ndarray) else value
    return isinstance(scalar, Real) and 0 < float(scalar) < math.inf


def _combine_grams(*operands: tuple[float, Gram]) -> Gram:
    """Return the sum of weight * Gram, with nested combinations flattened and repeated Grams merged."""
    weights: dict[Gram, float] = {}
    for scale, operand in operands:
        for weight, gram in operand.terms or [(1.0, operand)]:
            weights[gram] = weights.get(gram, 0.0) + scale * weight
    terms = tuple((weight, gram) for gram, weight in weights.items())
    name = " + ".join(gram.name() if weight == 1 else f"{weight:g} * {gram.name()}" for weight, gram in terms)
    combined = Gram(combine_matrices([(weight, gram.matrix) for weight, gram in terms]), name=f"({name})")
    combined.terms = terms
    return combined


def check_gram_terms(objective: cp.Expression) -> float:
    """`check_support_convexity` for each `quad_form` in a `Gram` of a solved objective. Returns the largest shift."""
    shift, nodes = 0.0, [objective]
    while nodes:
        node = nodes.pop()
        nodes += node.args
        if not (isinstance(node, cp.QuadForm) and isinstance(K := node.args[1], Gram)):
            continue
        terms = [term for term in K.terms or [(1.0, K)] if term[1].matrix.definiteness is not None]
        if terms and (value := objective.value) is not None:
            # The weight of the term is the derivative of the objective with respect to it.
            step = 1e-3 * (abs(node.value) + abs(value)) or 1.0
            weight = abs(objective.tree_copy({id(node): cp.Constant(node.value + step)}).value - value) / step
            for scale, gram in terms:
                beta = np.sqrt(2 * weight * scale) * np.ravel(node.args[0].value)
                shift = max(shift, check_support_convexity(gram.matrix, beta, float(value)))
    return shift


def require_factorable(row_count: int) -> None:
    """Raise TooLargeError if a Gram matrix of `row_count` rows is too large to factorize densely."""
    job = f"Writing this problem with a dense factor of the Gram matrix of {row_count:,} rows"
    remedy = (
        "Use cl.solve and Function.predict, the dual of a plain SVM, fewer rows, "
        'or kernel="linear" after scikit-learn\'s Nystroem.'
    )
    size = 36.0 * row_count**2
    if row_count > LARGEST_FACTORED:
        raise TooLargeError(
            f"{job} needs about {size / 1e9:,.1f} GB, and the limit is {LARGEST_FACTORED:,} rows. {remedy}"
        )
    require_memory(size, job, remedy)


class Features(LazyConstant):
    """A feature matrix Φ, as a CVXPY constant that does not copy it.

    Attributes
    ----------
    gram : Gram or None
        The Gram matrix ΦΦᵀ, if Φ was obtained from one.
    is_implicit : bool
        Whether Φ is a factor of `gram` rather than the kernel's own features. Pass `matrix=None` for that.
    """

    def __init__(self, matrix: FeatureMatrix | None, name: str = "Phi", gram: Gram | None = None) -> None:
        self._matrix, self.gram, self.is_implicit = matrix, gram, matrix is None
        source = gram if matrix is None else matrix
        assert source is not None
        super().__init__(source.shape, name, sparse=matrix is not None and matrix.is_sparse)

    @property
    def matrix(self) -> FeatureMatrix:
        """The entries. If `is_implicit`, the first access factorizes K and may raise `TooLargeError`."""
        if self._matrix is not None:
            return self._matrix
        assert self.gram is not None
        return self.gram.factor

    def materialize(self) -> Any:
        values = self.matrix.values
        return sp.csc_array(values) if self.matrix.is_sparse else np.asarray(values)


class KernelWeights(LazyVariable):
    """The variable w in Φw. Its value can be given as coefficients β on the rows, meaning w = Φᵀβ.

    Attributes
    ----------
    features : Features
    coefficients : ndarray or None
        The β of the last `set_coefficients`. Assigning `value`, as CVXPY's solvers do, resets it to None.
    """

    coefficients: Floats | None = None
    _recovered_coefficients: Floats | None = None

    def __init__(self, features: Features, output_shape: tuple[int, ...] = (), name: str = "w") -> None:
        self.features = features
        super().__init__((features.shape[1], *output_shape), name=name)

    def set_coefficients(self, beta: Floats) -> None:
        """Set w = Φᵀβ without forming Φ. `beta` has one row for each row of Φ and one column per output."""
        expected_shape = (self.features.shape[0], *self.shape[1:])
        if np.shape(beta) != expected_shape:
            raise ValueError(f"beta must have shape {expected_shape}, got {np.shape(beta)}.")
        self.value = None
        self.coefficients = np.array(beta, dtype=float)

    def clear_source(self) -> None:
        self.coefficients = self._recovered_coefficients = None

    def compute_value(self) -> Floats | None:
        if self.coefficients is None:
            return None
        return self.features.matrix.multiply_transpose(self.coefficients)

    @property
    def has_value(self) -> bool:
        """Whether `value` is not None, determined without forming Φ."""
        return self.coefficients is not None or self.value is not None

    def compute_coefficients(self) -> Floats:
        """Return a β with ΦΦᵀβ = Φw for implicit features, however the value was set."""
        if self.coefficients is not None:
            return self.coefficients
        if self._recovered_coefficients is None:
            factor = self.features.matrix.values
            columns = factor.any(axis=0)
            Q, R = qr(factor[:, columns], mode="economic")
            self._recovered_coefficients = Q @ solve_triangular(R, np.asarray(self.value)[columns], trans="T")
        return self._recovered_coefficients
