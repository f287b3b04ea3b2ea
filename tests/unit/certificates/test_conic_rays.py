import cvxpy as cp
import numpy as np

from convexlearn.canonicalization.conic import ConicForm
from convexlearn.certificates.conic import is_descent_ray, is_farkas_certificate


def test_only_exact_rays_are_accepted():
    x = cp.Variable()
    program = ConicForm(cp.Problem(cp.Minimize(x), [x >= 1, x <= 0])).program
    assert is_farkas_certificate(program, np.array([1.0, 1.0]))
    assert not is_farkas_certificate(program, np.array([1.0, 1 - 1e-9]))
    assert not is_descent_ray(program, np.array([-1.0]))
    program = ConicForm(cp.Problem(cp.Minimize(x), [x <= 1, -x <= 0])).program
    assert not is_farkas_certificate(program, np.array([-1.0, -1.0]))
