"""The linear models under scikit-learn's estimator checks."""

from sklearn.utils.estimator_checks import parametrize_with_checks

import convexlearn as cl


@parametrize_with_checks([cl.LinearRegression(), cl.LogisticRegression(), cl.Perceptron()])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)
