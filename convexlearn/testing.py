"""Assertions for test suites."""

from typing import Any

from convexlearn.certificates.report import KKTReport
from convexlearn.verification.kkt import check_kkt

__all__ = ["assert_optimal"]


def assert_optimal(
    model: Any, X: Any = None, y: Any = None, sample_weight: Any = None, **options: Any
) -> KKTReport:
    """Return the report of `check_kkt`, which takes the same arguments, if it passes.

    Raises
    ------
    AssertionError
        With the whole report as its message, unless the solution is certified optimal.

    Examples
    --------
    >>> import convexlearn as cl
    >>> X, y = [[0], [1], [3]], [0, 0, 1]
    >>> report = cl.testing.assert_optimal(cl.SVC().fit(X, y), X, y, tol=1e-6)
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    report = check_kkt(model, X, y, sample_weight, **options)
    if not report.ok:
        raise AssertionError(str(report))
    return report
