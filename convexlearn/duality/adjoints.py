"""The adjoint of each affine atom: given the coefficient z of its value, the coefficient of each argument."""

from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from convexlearn.cvxpy_internals import get_node_kind
from convexlearn.errors import UnsupportedAtomError
from convexlearn.problems.atoms import Expression, broadcast, multiply


def apply_adjoint(node: Any, z: Expression, index: int, matrices: list[cp.Constant]) -> Expression:
    """Return the a with <z, node> = <a, node.args[index]> + terms without that argument.

    z is broadcastable to the shape of `node`, and a to that of the argument. The sparse matrices that represent
    index maps are appended to `matrices`.
    """
    argument, kind = node.args[index], get_node_kind(node)
    match kind:
        case "add" | "identity" | "wrap" | "power" | "broadcast":
            return _sum_to_shape(z, node.shape, argument.shape)
        case "negate":
            return -z
        case "multiply":
            return _sum_to_shape(multiply(node.args[1 - index], z), node.shape, argument.shape)
        case "divide":
            return broadcast(z, node.shape) / node.args[1]
        case "sum" if node.axis is None or node.keepdims or z.ndim == 0:
            return z
    z = broadcast(z, node.shape)
    match kind:
        case "sum":
            return cp.reshape(z, np.expand_dims(np.broadcast_to(0, z.shape), node.axis).shape, order="F")
        case "matmul" if max(part.ndim for part in node.args) <= 2:
            return _apply_matmul_adjoint(
                node.args[1 - index], z, is_left_factor=index == 1, ndim=argument.ndim
            )
        case "reshape":
            return cp.reshape(z, argument.shape, order=node.order)
        case "transpose":
            return cp.transpose(
                z, None if node.axes is None else tuple(np.argsort(np.mod(node.axes, z.ndim)))
            )
        case "cumsum" if node.axis is not None and z.ndim:
            reverse = (slice(None),) * (node.axis % z.ndim) + (slice(None, None, -1),)
            return cp.cumsum(z[reverse], node.axis)[reverse]
        case "stack":
            return _gather_block(node, z, index)
        case "index":
            return _scatter_entries(node, z, matrices)
    return _apply_jacobian(node, z, index)


def compute_selected_indices(node: Any) -> Any:
    """Return, for each entry of an index expression, the row-major index of its source in the argument."""
    source = np.arange(node.args[0].size).reshape(node.args[0].shape)
    return np.reshape(node.numeric([source]), node.shape).astype(int)


def get_scattered_indices(expression: Any) -> Any:
    """Return the indices that S selects if `expression` is Sᵀz for a sparse selection matrix S, and otherwise None."""
    if get_node_kind(expression) != "matmul" or get_node_kind(expression.args[0]) != "transpose":
        return None
    matrix = expression.args[0].args[0]
    if type(matrix) is not cp.Constant or not sp.issparse(matrix.value):
        return None
    rows = sp.csr_array(matrix.value)
    return rows.indices if np.all(np.diff(rows.indptr) == 1) and np.all(rows.data == 1) else None


def _sum_to_shape(z: Expression, shape: tuple[int, ...], source_shape: tuple[int, ...]) -> Expression:
    """Apply the adjoint of broadcasting from `source_shape` to `shape`."""
    if source_shape == shape:
        return z
    z = broadcast(z, shape)
    if np.prod(source_shape) == 1:
        return cp.sum(z)
    padded = (1,) * (len(shape) - len(source_shape)) + source_shape
    for axis in reversed(range(len(shape))):
        z = cp.sum(z, axis=axis) if padded[axis] != shape[axis] else z
    return broadcast(z, source_shape)


def _apply_matmul_adjoint(factor: Expression, z: Expression, is_left_factor: bool, ndim: int) -> Expression:
    if factor.ndim == 2:
        return factor.T @ z if is_left_factor else factor @ z if ndim == 1 else z @ factor.T
    if ndim == 1:
        return z * factor
    column, row = (factor, z) if is_left_factor else (z, factor)
    return multiply(cp.reshape(column, (column.size, 1), order="F"), row)


def _gather_block(node: Any, z: Expression, index: int) -> Expression:
    """Return the slice of z that corresponds to one argument of hstack, vstack or concatenate."""
    argument = node.args[index]
    mask = node.numeric([np.full(part.shape, float(i == index)) for i, part in enumerate(node.args)])
    key: list[Any] = [
        slice(None) if np.ptp(entries) + 1 == length else slice(int(entries.min()), int(entries.max()) + 1)
        for entries, length in zip(np.nonzero(mask), z.shape, strict=True)
    ]
    if z.ndim == argument.ndim + 1 and key[0].start is not None and key[0].stop == key[0].start + 1:
        key[0] = key[0].start
    return cp.reshape(z[tuple(key)], argument.shape, order="C")


def _scatter_entries(node: Any, z: Expression, matrices: list[cp.Constant]) -> Expression:
    """Return Sᵀz for the sparse S that selects entries, or S₁ᵀZS₂ where S₁ selects rows and S₂ columns."""
    shape, indices = node.args[0].shape, compute_selected_indices(node)
    if np.array_equal(indices.ravel(), np.arange(node.args[0].size)):
        return cp.reshape(z, shape, order="C")
    layouts = [z.shape] if z.ndim == 2 else [(1, z.size), (z.size, 1)]
    for layout in layouts if len(shape) == 2 else []:
        rows, columns = np.divmod(indices.reshape(layout), shape[1])
        if np.all(rows == rows[:, :1]) and np.all(columns == columns[:1]):
            block = cp.reshape(z, layout, order="C")
            if not np.array_equal(columns[0], np.arange(shape[1])):
                block = block @ _create_selection(columns[0], shape[1], matrices)
            if not np.array_equal(rows[:, 0], np.arange(shape[0])):
                block = _create_selection(rows[:, 0], shape[0], matrices).T @ block
            return block
    selection = _create_selection(indices.ravel(), node.args[0].size, matrices)
    return cp.reshape(selection.T @ cp.vec(z, order="C"), shape, order="C")


def _create_selection(indices: Any, length: int, matrices: list[cp.Constant]) -> cp.Constant:
    entries = np.ones(len(indices)), indices, np.arange(len(indices) + 1)
    matrices.append(cp.Constant(sp.csr_array(entries, shape=(len(indices), length)), name="S"))
    return matrices[-1]


def _apply_jacobian(node: Any, z: Expression, index: int) -> Expression:
    """Apply the adjoint of any other affine atom, such as diag or kron, through CVXPY's sparse Jacobian."""
    if any(part.parameters() for part in node.args if part.is_constant()):
        raise UnsupportedAtomError(f"the atom {type(node).__name__} with a Parameter")
    arguments = [
        part if part.is_constant() else cp.Variable(part.shape, value=np.zeros(part.shape))
        for part in node.args
    ]
    jacobian = node.copy(arguments).grad[arguments[index]]
    matrix = cp.Constant(sp.csr_array(jacobian if sp.issparse(jacobian) else np.atleast_2d(jacobian)))
    return cp.reshape(matrix @ cp.vec(z, order="F"), node.args[index].shape, order="F")
