"""Replace parts of a CVXPY problem."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp


def rewrite_nodes(node: Any, rule: Callable[[Any], Any]) -> Any:
    """Return an objective, constraint or expression with parts replaced. Labels and constraint ids are kept.

    `rule` returns the replacement of a node, or None to recurse into its arguments.
    """
    if (replacement := rule(node)) is not None:
        return replacement
    args = [rewrite_nodes(argument, rule) for argument in node.args]
    if all(new is old for new, old in zip(args, node.args, strict=True)):
        return node
    rewritten, label = node.copy(args), getattr(node, "label", None)
    return rewritten.set_label(label) if label else rewritten


def substitute_nodes(node: Any, *pairs: tuple[Any, Any]) -> Any:
    """Return `node` with the first of each pair replaced by the second."""
    replacements = {id(old): new for old, new in pairs}
    return rewrite_nodes(node, lambda part: replacements.get(id(part)))


def contains_variable(node: Any, variable: cp.Variable | None) -> bool:
    return any(candidate is variable for candidate in node.variables())


def freeze_atoms(node: Any, is_kept: Callable[[Any], bool] = lambda atom: False) -> Any:
    """Return `node` with each outermost nonlinear atom replaced by its current value, unless it `is_kept`."""

    def freeze_atom(part: Any) -> Any:
        if not isinstance(part, cp.atoms.atom.Atom) or part.is_atom_affine() or part.is_constant():
            return None
        return part if is_kept(part) else cp.Constant(part.value)

    return rewrite_nodes(node, freeze_atom)
