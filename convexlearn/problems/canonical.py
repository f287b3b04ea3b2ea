"""The canonical form: a sum of terms of linear maps, whose Fenchel dual has the same form."""

from dataclasses import dataclass, field

from convexlearn.arrays import Floats
from convexlearn.problems.linear_maps import LinearMap, SparseMap
from convexlearn.problems.terms.sums import TermSum

#: Identifies a block. It is the id of a CVXPY variable or constraint, or negative for an auxiliary block.
type Key = int


@dataclass
class CanonicalProblem:
    """minimize constant + Σ_j f_j(x_j) + Σ_k g_k(Σ_j A_kj x_j)

    Its dual is to minimize Σ_k g_k*(z_k) + Σ_j f_j*(−Σ_k A_kjᵀ z_k), with the sign of the value reversed.

    Attributes
    ----------
    variables : dict
        f_j for each block of variables x_j.
    rows : dict
        g_k for each block of rows, whose multipliers are z_k.
    maps : dict
        A_kj as `maps[k][j]`, a list of maps that are summed.
    """

    variables: dict[Key, TermSum] = field(default_factory=dict)
    rows: dict[Key, TermSum] = field(default_factory=dict)
    maps: dict[Key, dict[Key, list[LinearMap]]] = field(default_factory=dict)
    constant: float = 0.0

    def copy(self) -> CanonicalProblem:
        """Return a problem whose blocks can be changed without changing this one's."""
        maps = {row: dict(by_variable) for row, by_variable in self.maps.items()}
        return CanonicalProblem(dict(self.variables), dict(self.rows), maps, self.constant)

    def find_rows(self, variable: Key) -> list[Key]:
        """Return the row blocks in which a variable occurs."""
        return [row for row, by_variable in self.maps.items() if variable in by_variable]

    def transpose(self) -> CanonicalProblem:
        """Return the dual, in which every block keeps its key, and rows and variables change roles."""
        maps: dict[Key, dict[Key, list[LinearMap]]] = {variable: {} for variable in self.variables}
        for row, by_variable in self.maps.items():
            for variable, summands in by_variable.items():
                size = self.variables[variable].size
                negation = SparseMap((size, size), -1.0)
                maps[variable][row] = [summand.transpose().premultiply(negation) for summand in summands]
        variables = {row: term.conjugate() for row, term in self.rows.items()}
        rows = {variable: term.conjugate() for variable, term in self.variables.items()}
        return CanonicalProblem(variables, rows, maps, -self.constant)


@dataclass
class CanonicalPoint:
    """A primal-dual point, by block. It is the same for a problem and for its transpose.

    Attributes
    ----------
    values : dict
        x_j for each variable, and z_k for each row.
    products : dict
        −Σ_k A_kjᵀ z_k for each variable, and Σ_j A_kj x_j for each row.
    """

    values: dict[Key, Floats] = field(default_factory=dict)
    products: dict[Key, Floats] = field(default_factory=dict)
