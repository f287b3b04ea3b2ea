"""Suites for what has no fast peer. The reference is the same problem by hand in CVXPY, or our own fit."""

import os
import subprocess
import sys
from functools import partial

import cvxpy as cp
import numpy as np
from against_peers import Row
from data import load_dataset
from sklearn.metrics.pairwise import rbf_kernel
from timing import time_call

import convexlearn as cl


def load_signed_blobs(rows, columns=20):
    X, y = load_dataset("blobs", rows=rows, columns=columns)
    return X, 2.0 * y - 1


def build_reference_dual(K, y):
    alpha = cp.Variable(len(y))
    objective = cp.sum(alpha) - cp.quad_form(cp.multiply(y, alpha), K) / 2
    return cp.Problem(cp.Maximize(objective), [alpha >= 0, alpha <= 1, y @ alpha == 0])


def solve_reference_primal(X, y, solver="CLARABEL", l1=False, radius=0, signs=False):
    w, b, xi = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable(len(y))
    margins = cp.multiply(y, X @ w + b) - (radius * cp.norm(w) if radius else 0)
    objective = (cp.norm1(w) if l1 else cp.sum_squares(w) / 2) + cp.sum(xi)
    return cp.Problem(cp.Minimize(objective), [margins >= 1 - xi, xi >= 0] + [w >= 0] * signs).solve(solver)


def _compare_fits(title, peer, model, X, y, reference):
    own_timing = time_call(partial(model.fit, X, y))
    return Row(title, peer, own_timing, time_call(reference), own_timing.result.kkt_.relative_gap)


def benchmark_named_solver(data_directory):
    for rows, solver in ((500, "OSQP"), (500, "CLARABEL"), (1000, "CLARABEL")):
        X, y = load_signed_blobs(rows)

        def solve_reference(X=X, y=y, solver=solver):
            return build_reference_dual(cp.psd_wrap(rbf_kernel(X, gamma=0.05)), y).solve(solver)

        yield _compare_fits(
            f"RBF dual, {rows:,} rows, {solver}",
            "by hand",
            cl.SVC(gamma=0.05, solver=solver),
            X,
            y,
            solve_reference,
        )
    for rows in (500, 5000):
        X, y = load_signed_blobs(rows)
        model = cl.SVC(kernel="linear", form="primal", solver="CLARABEL")
        yield _compare_fits(
            f"linear primal, {rows:,} rows, CLARABEL",
            "by hand",
            model,
            X,
            y,
            partial(solve_reference_primal, X, y),
        )


def benchmark_modified(data_directory):
    X, y = load_signed_blobs(5000)
    signs = {"up": cl.constraints.Signs(1)}
    for title, model, settings in (
        ("L1 penalty", cl.SVC(kernel="linear", penalty="l1"), {"l1": True}),
        ("sign constraints", cl.SVC(kernel="linear", constraints=signs), {"signs": True}),
        ("RobustSVC", cl.RobustSVC(kernel="linear", radius=0.1), {"radius": 0.1}),
    ):
        yield _compare_fits(
            f"{title}, 5,000×20", "by hand", model, X, y, partial(solve_reference_primal, X, y, **settings)
        )


def benchmark_tools(data_directory):
    X, y = load_signed_blobs(10000)
    fit = time_call(partial(cl.SVC(gamma=0.05).fit, X, y))
    solved = time_call(lambda: cl.solve(build_reference_dual(cl.Gram(X, gamma=0.05), y)))
    yield Row("cl.solve, 10,000×20", "our fit", solved, fit, solved.result.kkt.relative_gap)
    checked = time_call(partial(cl.check_kkt, fit.result, X, y))
    yield Row("check_kkt, 10,000×20", "our fit", checked, fit, checked.result.relative_gap)


_STARTUP_SCRIPT = """
import time, cvxpy, sklearn.svm, numpy as np
start = time.perf_counter()
import convexlearn as cl
imported = time.perf_counter()
X = np.random.default_rng(0).normal(size=(2000, 5))
cl.SVC().fit(X, X[:, 0] > 0)
print(imported - start, time.perf_counter() - imported)
"""


def measure_startup(cache_directory):
    """Return the seconds to import, to fit with an empty `cache_directory`, and to fit in a later process."""
    environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
    command = partial(subprocess.check_output, [sys.executable, "-c", _STARTUP_SCRIPT], env=environment)
    first, *later = (np.array(command().split(), float) for _ in range(4))
    imported, cached = np.min(later, axis=0)
    return {"import": imported, "first fit ever": first[1], "first fit of a later process": cached}
