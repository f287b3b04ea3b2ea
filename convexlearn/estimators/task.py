"""One learning problem of a fit, and its canonical forms."""

from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from convexlearn.arrays import Indices
from convexlearn.canonicalization.affine_reader import Bindings
from convexlearn.canonicalization.canonicalize import Canonicalization, canonicalize
from convexlearn.formulations.base import Features, Formulation, Gram, ProblemInstance
from convexlearn.kernels.features import FeatureMatrix
from convexlearn.kernels.matrices import LinearMatrix
from convexlearn.problems.canonical import Key

#: Two pairs of placeholder row and column counts, too large to be taken for a number of classes.
_PLACEHOLDER_SHAPES = (10_007, 10_009), (10_037, 10_039)


class _Template(NamedTuple):
    """A formulation's problem on placeholder data, with the leaves that stand for the data."""

    problem: cp.Problem
    K: Gram
    Phi: Features
    constants: dict[str, cp.Constant]


@dataclass(frozen=True)
class Task:
    """An instance on some of the caller's `n_rows` rows, whose indices are `rows`.

    `default_form` is the form that is solved and certified unless the user names one. `keeps_rows` is whether
    the model stores a multiplier for each row, as a kernel machine does.
    """

    instance: ProblemInstance
    rows: Indices
    n_rows: int
    default_form: str = "dual"
    keeps_rows: bool = True
    _canonical: dict[str, Canonicalization] = field(default_factory=dict, init=False, repr=False)

    def canonicalize(self, form: str) -> Canonicalization:
        """Return a form, read once. A built-in formulation is read from its template, with no new CVXPY problem."""
        if form not in self._canonical:
            self._canonical[form] = self._bind_template(form) or canonicalize(
                self.instance.build(form), allows_smooth=not self.keeps_rows
            )
        return self._canonical[form]

    def _bind_template(self, form: str) -> Canonicalization | None:
        formulation, K, data = self.instance.formulation, self.instance.K, self.instance.data
        if not formulation.is_template or (form == "dual" and formulation.dual is None):
            return None
        shapes = tuple(
            (name, np.shape(value)[1:] if np.ndim(value) else None) for name, value in data.items()
        )
        if (template := _get_template(formulation, form, shapes)) is None:
            return None
        Phi = K.features
        values = {id(template.constants[name]): value for name, value in data.items()}
        values |= {id(template.K): K, id(template.Phi): Phi}
        bindings = Bindings(values, dict(zip(template.Phi.shape, Phi.shape, strict=True)))
        canonical = canonicalize(
            template.problem, bindings, partial(self.instance.build, form), not self.keeps_rows
        )
        return None if canonical.inverse is None else canonical

    def find_keys(self, form: str) -> dict[str, Key]:
        """Return the block of each primal and dual variable that a form has, as a variable or a multiplier."""
        formulation, problem = self.instance.formulation, self.canonicalize(form).stated
        if form == "primal":
            names = {label: name for name, label in formulation.multipliers.items()}
        else:
            names = dict(formulation.primal_variables)
        keys = {
            names[constraint.label]: constraint.id
            for constraint in problem.constraints
            if constraint.label in names
        }
        return keys | {variable.name(): variable.id for variable in problem.variables()}


@lru_cache(maxsize=256)
def _get_template(
    formulation: Formulation, form: str, shapes: tuple[tuple[str, tuple[int, ...] | None], ...]
) -> _Template | None:
    """Return the template, or None if the problem depends on the size of the data other than through shapes."""
    templates = []
    for shape in _PLACEHOLDER_SHAPES:
        K = Gram(LinearMatrix(FeatureMatrix(np.broadcast_to(0.0, shape))))
        # With NaN as the data, anything that is computed from a placeholder is rejected.
        data = {name: np.full(() if tail is None else (shape[0], *tail), np.nan) for name, tail in shapes}
        constants, Phi = ProblemInstance(formulation, K, data).build_constants(), K.features
        templates.append(_Template(formulation.build(form, K, constants), K, Phi, constants))
    return templates[0] if str(templates[0].problem) == str(templates[1].problem) else None
