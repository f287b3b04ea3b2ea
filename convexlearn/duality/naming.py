"""Names for the multipliers, auxiliary variables and sparse matrices of a derivation."""

import re
from collections.abc import Iterator, Sequence
from itertools import count

import cvxpy as cp

from convexlearn.cvxpy_internals import has_name, set_name
from convexlearn.display.notation import GREEK
from convexlearn.duality.lagrangian import Lagrangian
from convexlearn.problems.atoms import LogSumExp

_LETTERS = ("alpha", "beta", "lambda", "eta", "kappa", "zeta", "tau", "omega")
_SYMBOL = re.compile(rf"({'|'.join(_LETTERS)}|gamma|delta|theta|mu|nu|pi|rho|sigma|[A-Za-z])(_?\d+)?(_star)?")


def assign_names(problem: cp.Problem, lagrangian: Lagrangian, dual: cp.Problem) -> None:
    """Give each new leaf a name that `problem` does not use. The dual's variables get the first Greek letters."""
    leaves = (*problem.variables(), *problem.parameters(), *problem.constants())
    used_names = {leaf.name() for leaf in leaves if has_name(leaf)}
    used_names |= {name for name, letter in GREEK.items() if letter in used_names}
    generators: dict[tuple[str, ...], Iterator[str]] = {}

    def assign_name(leaf: cp.Expression, letters: Sequence[str]) -> None:
        candidates = generators.setdefault(tuple(letters), _generate_names(letters))
        name = next(name for name in candidates if name not in used_names)
        used_names.add(name)
        set_name(leaf, name)

    dual_variables = set(dual.variables())
    pairs = [(term, z) for term in lagrangian.terms for z in term.multipliers]
    labels = {z: term.atom.node.label or "" for term, z in pairs if term.is_constraint}
    symbols = {z: label for z, label in labels.items() if _SYMBOL.fullmatch(label)}
    for term, z in sorted(pairs, key=lambda pair: (pair[1] not in symbols, pair[1] not in dual_variables)):
        label = labels.get(z, "")
        if z in symbols and label not in used_names:
            assign_name(z, [label])
        elif z in dual_variables and z not in symbols and label.isidentifier():
            assign_name(z, [f"{letter}_{label}" for letter in _LETTERS])
        elif z in dual_variables:
            assign_name(
                z, ["p"] if isinstance(term.atom, LogSumExp) and term.weight.is_constant() else _LETTERS
            )
        elif term.is_constraint:
            assign_name(z, ["mu", "nu"])
        else:
            assign_name(z, ["z"] if term.atom.build_gradients() else ["u", "v"])
        dual_variables.discard(z)
    for variable in sorted(dual_variables, key=lambda variable: variable.id):
        assign_name(variable, ["t"])
    positions = {id(constant): position for position, constant in enumerate(dual.constants())}
    for letter, matrices in (("S", lagrangian.selections), ("D", lagrangian.differences)):
        if (sum(id(matrix) in positions for matrix in matrices) or len(matrices)) > 1:
            used_names.add(letter)
        for matrix in sorted(matrices, key=lambda matrix: positions.get(id(matrix), len(positions))):
            assign_name(matrix, [letter])


def _generate_names(letters: Sequence[str]) -> Iterator[str]:
    yield from letters
    yield from (f"{letter}_{number}" for number in count(1) for letter in letters)
