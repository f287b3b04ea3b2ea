"""Interrupts and memory limits while one of CVXPY's solvers runs. Each case runs in a subprocess."""

import subprocess
import sys
import textwrap

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="needs SIGINT and RLIMIT_AS"),
]


def run_python(code):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200)


@pytest.mark.parametrize(("solver", "limit"), [("OSQP", "max_iter"), ("SCS", "max_iters")])
def test_sigint_raises_keyboard_interrupt(solver, limit):
    result = run_python(f"""
        import os, signal, threading, cvxpy as cp, numpy as np, convexlearn as cl
        signal.signal(signal.SIGINT, signal.default_int_handler)
        rng, x = np.random.default_rng(0), cp.Variable(20)
        problem = cp.Problem(cp.Minimize(cp.norm1(rng.normal(size=(60, 20)) @ x - 1)))
        threading.Timer(2, os.kill, (os.getpid(), signal.SIGINT)).start()
        options = {{"eps_abs": 1e-300, "eps_rel": 1e-300, "{limit}": 10**9}}
        cl.solve(problem, solver="{solver}", solver_options=options, max_time=30)
    """)
    assert result.stderr.rstrip().endswith("KeyboardInterrupt")


def test_a_memory_limit_gives_a_fit_or_too_large_error():
    result = run_python("""
        import resource, numpy as np, psutil, convexlearn as cl
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        rng = np.random.default_rng(0)
        X = rng.normal(size=(1500, 20))
        y = X[:, 0] + rng.normal(size=1500) > 0
        cl.SVC().fit(X, y), cl.RobustSVC().fit(X[:20], y[:20])
        for row_count, spare_megabytes in [(600, 230), (1500, 600)]:
            limit = psutil.Process().memory_info().vms + spare_megabytes * 10**6
            resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
            try:
                print(cl.RobustSVC().fit(X[:row_count], y[:row_count]).kkt_.ok)
            except cl.TooLargeError:
                print("TooLargeError")
    """)
    assert result.stdout.split() == ["True", "TooLargeError"], result.stderr[-500:]
