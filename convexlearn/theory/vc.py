"""The Vapnik–Chervonenkis dimension of a kernel's classifiers, and the resulting risk bound."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from convexlearn.estimators.parameters import check_number
from convexlearn.kernels.feature_maps import FeatureMap
from convexlearn.kernels.functions import Kernel, resolve_kernel


def vc_dimension(n_features: int, kernel: Any = "linear", *, degree: int = 3, coef0: float = 0.0) -> float:
    """The size of the largest set of points in d = `n_features` dimensions that sign(⟨w, φ(x)⟩ + b) shatters.

    It is the dimension of the space of those functions: d + 1 for "linear", and `math.inf` for "rbf". For
    "poly" of degree q it is C(d + q, q) if `coef0` > 0, and C(d + q − 1, q) + 1 if `coef0` = 0.

    Examples
    --------
    >>> vc_dimension(2), vc_dimension(2, "poly", degree=2, coef0=1), vc_dimension(2, "rbf")
    (3, 6, inf)
    """
    check_number(n_features, "n_features", kind=Integral)
    h = compute_kernel_vc_dimension(
        resolve_kernel(kernel, 1.0, degree, coef0, np.empty((0, 0))), int(n_features)
    )
    if h is None:
        raise ValueError(
            'The VC dimension is known for "linear", "rbf", and "poly" with coef0 >= 0. Any other kernel\'s '
            "class depends on the data: test given points with shatters."
        )
    return h


def compute_kernel_vc_dimension(kernel: Kernel, n_features: int) -> float | None:
    """Return the VC dimension for a resolved kernel, or None if it has no closed form."""
    if not kernel.is_tiled or kernel.coef0 < 0:
        return None
    if kernel.gamma == 0 or kernel.degree == 0:
        return 1
    if kernel.name == "rbf":
        return math.inf
    return FeatureMap(n_features, kernel.degree, coef0=kernel.coef0).size + (kernel.coef0 == 0)


def vc_confidence(h: float, n: float, eta: float = 0.05) -> float:
    """√((h (ln(2n/h) + 1) − ln(η/4)) / n), the term that `vc_bound` adds. `math.inf` if h > n."""
    check_number(h, "h", ends="right")
    check_number(n, "n")
    check_number(eta, "eta", high=1)
    return math.inf if h > n else math.sqrt((h * (math.log(2 * n / h) + 1) - math.log(eta / 4)) / n)


def vc_bound(empirical_risk: float, h: float, n: float, eta: float = 0.05) -> float:
    """With probability 1 − η, risk ≤ empirical risk + √((h (ln(2n/h) + 1) − ln(η/4)) / n).

    Parameters
    ----------
    empirical_risk : float
        The training error rate, from 0 to 1.
    h : float
        The VC dimension of a class that was fixed before the data were seen.
    n : float
        The number of training rows.
    eta : float
        The probability that the bound fails.

    Returns
    -------
    float
        The bound, which is vacuous if it is at least 1. It is `math.inf` if h > n, where the formula is invalid.

    Examples
    --------
    >>> round(vc_bound(0.05, h=10, n=10_000, eta=0.05), 4)
    0.1451
    """
    check_number(empirical_risk, "empirical_risk", high=1, ends="both")
    return float(empirical_risk) + vc_confidence(h, n, eta)
