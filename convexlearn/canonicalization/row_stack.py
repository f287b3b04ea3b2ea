"""Piecewise blocks flattened into the arrays of a `BoxQP`, with one dual variable z per entry of a piece."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from convexlearn.arrays import Floats, Indices
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.problems.canonical import CanonicalPoint, Key
from convexlearn.problems.linear_maps import DataMatrix, LinearMap, SparseMap
from convexlearn.problems.terms.base import (
    Entries,
    UnsupportedProblemError,
    equals_scalar,
    is_any,
    is_uniform,
    sum_entries,
)
from convexlearn.problems.terms.piece import Piece
from convexlearn.problems.terms.sums import TermSum

#: The fraction of nonzero entries from which a design matrix is stored dense.
_MIN_DENSE_FRACTION = 0.2


class Block(NamedTuple):
    """A term of linear maps. `is_variable` marks the part of a variable's own cost that is treated as rows."""

    key: Key
    term: TermSum
    maps: Mapping[Key, list[LinearMap]]
    is_variable: bool = False

    @classmethod
    def from_variable(cls, key: Key, term: TermSum) -> Block:
        """Return the block of a variable's cost, less its constant."""
        term = TermSum(term.size, term.terms, term.slope)
        return cls(key, term, {key: [LinearMap(SparseMap((term.size, term.size)))]}, True)


class _Segment(NamedTuple):
    """z[span] belongs to these entries, or all if None, of one piece of a block."""

    block_index: int
    piece_index: int
    entries: Indices | None
    span: slice


class RowStack:
    """The dual variables of some blocks. A block's multiplier is the sum of its pieces' z.

    Attributes
    ----------
    lower, upper, curvature, linear : ndarray
        As in `BoxQP`, whose score is minus a block's argument.
    """

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks, self.constant, self.size = blocks, 0.0, 0
        self._segments: list[_Segment] = []
        pieces = []
        for block_index, block in enumerate(blocks):
            if not block.term.is_piecewise:
                raise UnsupportedProblemError("a smooth term is not the only loss of one linear model")
            first, *others = block.term.pieces or [Piece(0.0, 0.0)]
            self.constant += block.term.constant
            for piece_index, piece in enumerate([self._absorb_slope(first, block.term), *others]):
                entries, is_fixed = None, (piece.lower == 0) & (piece.upper == 0)
                if (piece_index or block.is_variable) and is_any(is_fixed):
                    entries = np.flatnonzero(~np.broadcast_to(is_fixed, block.term.size))
                start, self.size = (
                    self.size,
                    self.size + (block.term.size if entries is None else len(entries)),
                )
                self._segments.append(_Segment(block_index, piece_index, entries, slice(start, self.size)))
                pieces.append(piece)
        self.lower, self.upper, self.curvature, self.linear = (
            self._fill([getattr(piece, name) for piece in pieces])
            for name in ("lower", "upper", "curvature", "kink")
        )
        if not (np.isfinite(self.linear.sum() + self.curvature.sum()) and (self.lower <= self.upper).all()):
            raise UnsupportedProblemError("its data hold NaN or infinity")

    def _absorb_slope(self, piece: Piece, term: TermSum) -> Piece:
        """Shift z by the term's slope."""
        slope = term.slope
        if equals_scalar(slope, 0):
            return piece
        self.constant += sum_entries(slope * (piece.kink - piece.curvature * slope / 2), term.size)
        return Piece(
            piece.lower + slope, piece.upper + slope, piece.curvature, piece.kink - piece.curvature * slope
        )

    def _fill(self, by_segment: Sequence[Entries], dtype: type = float) -> Any:
        filled: Any = np.empty(self.size, dtype)
        for (_, _, entries, span), values in zip(self._segments, by_segment, strict=True):
            filled[span] = values if entries is None or is_uniform(values) else values[entries]
        return filled

    def gather(self, by_block: Sequence[Entries], dtype: type = float) -> Any:
        """Return, for each z, the value at its entry of its block."""
        return self._fill([by_block[segment.block_index] for segment in self._segments], dtype)

    def get_row_indices(self) -> Indices:
        """Return the row of `stack_maps` that each z belongs to."""
        starts = np.cumsum([0, *(block.term.size for block in self.blocks)])
        return self.gather([np.arange(start, stop) for start, stop in pairwise(starts)], np.intp)

    def locate(self, index: int) -> tuple[Key, int]:
        """Return the block and the entry of z[index]."""
        block_index, _, entries, span = next(
            segment for segment in self._segments if index < segment.span.stop
        )
        return self.blocks[block_index].key, index - span.start if entries is None else int(
            entries[index - span.start]
        )

    def sum_pieces(self, z: Floats) -> list[Floats]:
        """Return each block's multiplier."""
        totals = [np.zeros(block.term.size) for block in self.blocks]
        for block_index, _, entries, span in self._segments:
            totals[block_index][slice(None) if entries is None else entries] += z[span]
        return totals

    def add_to(self, point: CanonicalPoint, z: Floats, arguments: Floats) -> None:
        """Record each row block's multiplier and argument, and each variable block's part of its subgradient."""
        totals = self.sum_pieces(z)
        for block_index, piece_index, _, span in self._segments:
            key, _, _, is_variable = self.blocks[block_index]
            if is_variable and not piece_index:
                point.products[key] = point.products.get(key, 0.0) + totals[block_index]
            elif not piece_index:
                point.values[key], point.products[key] = totals[block_index], arguments[span]

    def split_multipliers(self, point: CanonicalPoint, default: Floats) -> Floats:
        """Return the z of the row multipliers that `point` has, and `default` for the other blocks.

        What the pieces cannot hold stays on the first one, for the certificate to find.
        """
        shares = {}
        for block_index, (key, term, _, is_variable) in enumerate(self.blocks):
            if not is_variable and (total := point.values.get(key)) is not None:
                others = term.split_subgradient(0 * total, total)[1:] if len(term.terms) > 1 else []
                shares[block_index] = [total - sum(others), *others]
        z = default.copy()
        for block_index, piece_index, entries, span in self._segments:
            if block_index in shares:
                z[span] = shares[block_index][piece_index][slice(None) if entries is None else entries]
        return z

    def find_stated(self, point: CanonicalPoint) -> Any:
        """Return a mask of the z whose multiplier `point` has."""
        return self.gather(
            [not block.is_variable and block.key in point.values for block in self.blocks], bool
        )

    def stack_maps(
        self, key: Key, size: int, matrix: DataMatrix | None = None, features: FeatureMatrix | None = None
    ) -> Any:
        """Return the CSR matrix of every block's argument in one variable, with `features` in place of `matrix`."""
        parts = []
        for block in self.blocks:
            summands = (
                m.to_scipy(features if m.matrix and m.matrix.is_same_as(matrix) else None)
                for m in block.maps.get(key, ())
            )
            parts.append(sum(summands, sp.csr_array((block.term.size, size))))
        return sp.vstack(parts, format="csr")


def to_feature_matrix(design: Any) -> FeatureMatrix:
    """Return a sparse matrix as features, stored dense unless it is mostly zero."""
    if not np.isfinite(design.data).all():
        raise UnsupportedProblemError("its data hold NaN or infinity")
    is_dense = design.nnz >= _MIN_DENSE_FRACTION * design.shape[0] * design.shape[1]
    return FeatureMatrix(design.toarray() if is_dense else sp.csr_array(design).sorted_indices())


class Pins(NamedTuple):
    """The dual variables whose row has the one entry `entries` in the column `columns` of θ."""

    variables: Indices
    columns: Indices
    entries: Floats

    @classmethod
    def find(cls, design: Any, is_eligible: Any) -> Pins:
        """Return the single-entry rows of a CSR design with a row for each z."""
        design.eliminate_zeros()
        variables = np.flatnonzero(is_eligible & (np.diff(design.indptr) == 1))
        return cls(variables, design.indices[design.indptr[variables]], design.data[design.indptr[variables]])

    def apply(self, problem: Any, z: Floats, theta: Floats) -> Floats:
        """Return θ, made exact where an active bound or the kink of |θ_k| determines it."""
        index, columns, entries = self
        depth = np.minimum(z[index] - problem.lower[index], problem.upper[index] - z[index])
        # An interior-point solution has every z inside its box, so the depth must also exceed the slope.
        is_active = depth > np.abs(entries * theta[columns] + problem.linear[index])
        theta = theta.copy()
        theta[columns[is_active]] = (-problem.linear[index] / entries)[is_active] + 0.0
        return theta
