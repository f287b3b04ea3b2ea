"""scikit-learn's estimator checks. A hard estimator may fail one only with a proof of infeasibility."""

from traceback import walk_tb

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.utils.estimator_checks import parametrize_with_checks
from textbook import SOFT_LEARNERS

import convexlearn as cl
from convexlearn.errors import BeyondPrecisionError

# The checks assign random targets to nearby rows, which makes the hard problems infeasible at the default gamma.
# A larger gamma makes them feasible, so that those checks run to completion.
ESTIMATORS = [
    *(estimator_class() for estimator_class in (*SOFT_LEARNERS, cl.HardMarginSVC, cl.HardTubeSVR)),
    cl.SVC(kernel="linear"),
    cl.HardMarginSVC(gamma=30.0),
    cl.HardTubeSVR(gamma=30.0),
]


def assert_infeasible(model, X, y, error):
    """The witness's two means coincide in feature space, and their targets are incompatible."""
    X, y = np.asarray(X.toarray() if sp.issparse(X) else X, float), np.ravel(y)
    rows, weights, sides = error.witness
    assert_allclose([weights[sides == side].sum() for side in (1, -1)], 1)
    gamma = 1 / (X.shape[1] * X.var()) if model.gamma == "scale" else model.gamma
    beta = weights * sides
    squared_distance = beta @ np.exp(-gamma * cdist(X[rows], X[rows], "sqeuclidean")) @ beta
    assert squared_distance < (1e-8 if isinstance(error, BeyondPrecisionError) else 1e-14)
    if hasattr(model, "epsilon"):
        assert beta @ y[rows] > 2 * model.epsilon
    else:
        assert not set(y[rows[sides == 1]]) & set(y[rows[sides == -1]])


def check_infeasible_fit(error):
    """Verify the witness against the arguments of the `fit` call that raised `error`."""
    frames = (frame for frame, _ in walk_tb(error.__traceback__) if frame.f_code is cl.SVC.fit.__code__)
    arguments = next(frames).f_locals
    assert_infeasible(arguments["self"], arguments["X"], arguments["y"], error)


@parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    try:
        check(estimator)
    except (cl.InfeasibleError, AssertionError) as error:
        cause = error if isinstance(error, cl.InfeasibleError) else error.__cause__
        if type(estimator) in SOFT_LEARNERS or not isinstance(cause, cl.InfeasibleError):
            raise
        check_infeasible_fit(cause)
        pytest.xfail("the hard problem is infeasible on the check's data")
