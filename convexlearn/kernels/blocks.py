"""Execution of functions on the row blocks of a Dask array. This module is imported only when one is passed."""

import pickle
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import cloudpickle
import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.utils import parse_bytes

from convexlearn.arrays import Indices, Rows

GATHER_LIMIT_KEY = "convexlearn.gather-limit"
_REDUCTION_FAN_IN = 16
#: Half the default size above which a distributed client warns about a large graph.
_MAX_GRAPH_BYTES = 5_000_000

type BlockFunction = Callable[[Any], Any]


def get_gather_limit() -> int:
    """The maximum number of bytes of X that may be transferred to this process at once."""
    return parse_bytes(dask.config.get(GATHER_LIMIT_KEY, "256 MiB"))


def merge_column_chunks(X: Any) -> Any:
    """X rechunked so that each block holds complete rows. The number of rows may still be unknown."""
    if not isinstance(X, da.Array):
        raise TypeError(f"X is a Dask {type(X).__name__}, not an array. Pass X.to_dask_array().")
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows and columns, but has shape {X.shape}.")
    if np.isnan(X.shape[1]):
        X = X.copy().compute_chunk_sizes()
    if X.numblocks[1] == 1:
        return X
    if np.isnan(X.shape[0]):
        return X.rechunk({1: -1})
    # Merging tall, narrow chunks could make a block that exceeds the memory of a worker.
    is_too_large = max(X.chunks[0]) * X.shape[1] * 8 > parse_bytes(dask.config.get("array.chunk-size"))
    return X.rechunk({0: "auto" if is_too_large else None, 1: -1})


def compute_row_counts(X: Any) -> Any:
    """X with known chunk sizes, which takes a pass over the data if they are unknown."""
    return X.copy().compute_chunk_sizes() if np.isnan(X.shape[0]) else X


def convert_block(block: Any) -> Rows:
    """A sparse block of any format as CSR, which supports row indexing. A dense block is unchanged."""
    return block.tocsr() if hasattr(block, "tocsr") else block


class RowBlocks:
    """Blocks of complete rows, which a cluster persists on its workers for the lifetime of this object.

    The scheduler recomputes the blocks of a lost worker. A local scheduler recomputes every block in each pass.
    """

    def __init__(self, X: Any) -> None:
        self._get: Any = get_scheduler(collections=[X])
        # A distributed scheduler is a method of a Client.
        self._client: Any = getattr(self._get, "__self__", None)
        blocks = compute_row_counts(X.persist() if self._client else X)
        self._graph = dict(blocks.dask if self._client else dask.optimize(blocks)[0].__dask_graph__())
        self._keys = [key for (key,) in blocks.__dask_keys__()]
        #: The caller's array with known chunk sizes. It does not keep the persisted blocks alive.
        self.array = da.Array(X.dask, X.name, blocks.chunks, meta=X)
        #: The index of each block's first row, followed by the number of rows.
        self.starts: Indices = np.cumsum([0, *blocks.chunks[0]])

    def apply_functions(
        self,
        functions: Mapping[int, BlockFunction],
        argument_bytes: int,
        combine: Callable[[list[Any]], Any] | None = None,
    ) -> list[Any]:
        """Apply each function to the block with its index. `combine` reduces many results on the workers.

        `argument_bytes` is the total size of the arrays that are bound to the functions.
        """
        name = f"convexlearn-{uuid.uuid4().hex}"
        tasks: dict[Any, Any] = {}
        for index, function in functions.items():
            if self._client and argument_bytes > _MAX_GRAPH_BYTES:
                tasks[name, 0, index] = _call_serialized, self._submit_serialized(function), self._keys[index]
            else:
                tasks[name, 0, index] = function, self._keys[index]
        keys = list(tasks)
        while combine is not None and len(keys) > _REDUCTION_FAN_IN:
            level = {
                (name, len(tasks), start): (combine, keys[start : start + _REDUCTION_FAN_IN])
                for start in range(0, len(keys), _REDUCTION_FAN_IN)
            }
            tasks, keys = tasks | level, list(level)
        return list(self._get(self._graph | tasks, keys))

    def _submit_serialized(self, function: BlockFunction) -> list[Any]:
        """Futures of the fragments of a pickled function. Unlike scattered data, they survive a lost worker."""
        payload = cloudpickle.dumps(function)
        return [
            self._client.submit(bytes, payload[start : start + _MAX_GRAPH_BYTES], pure=False)
            for start in range(0, len(payload), _MAX_GRAPH_BYTES)
        ]

    def build_array(self, blocks: list[tuple[int, int, BlockFunction]]) -> Any:
        """A lazy array. Each of its `blocks` is given as (source block index, row count, function)."""
        name, column_count = f"rows-{uuid.uuid4().hex}", self.array.shape[1]
        tasks = {
            (name, index, 0): (function, (self.array.name, source, 0))
            for index, (source, _, function) in enumerate(blocks)
        }
        if not tasks:
            return da.empty((0, column_count))
        chunks = tuple(row_count for _, row_count, _ in blocks), (column_count,)
        return da.Array({**self.array.dask, **tasks}, name, chunks, meta=np.empty((0, 0)))


def map_rows(function: BlockFunction, X: Any, empty_result: Any) -> Any:
    """`function` of each block of complete rows, as a lazy array. `empty_result` is its value on zero rows."""
    # As a separate task, a large model is sent once instead of with every block.
    shared = dask.delayed(partial(_call_if_nonempty, function, empty_result), traverse=False, pure=False)
    chunks = X.chunks[0], *((length,) for length in empty_result.shape[1:])
    drop_axis = [1] * (empty_result.ndim == 1)
    return X.map_blocks(_call_on_block, shared, chunks=chunks, drop_axis=drop_axis, meta=empty_result)


def _call_serialized(fragments: list[bytes], block: Any) -> Any:
    return pickle.loads(b"".join(fragments))(block)


def _call_if_nonempty(function: BlockFunction, empty_result: Any, block: Any) -> Any:
    return function(block) if block.shape[0] else empty_result


def _call_on_block(block: Any, function: BlockFunction) -> Any:
    return function(block)
