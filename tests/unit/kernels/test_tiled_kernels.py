"""The tiled kernels agree with scikit-learn's in every data layout."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import pairwise_kernels

from convexlearn.kernels.functions import resolve_kernel
from convexlearn.kernels.training import build_training_matrix

#: Rows, columns, density and container.
LAYOUTS = {
    "direct": (53, 3, 1.0, np.asarray),
    "dense": (601, 7, 1.0, np.asarray),
    "wide": (301, 90, 1.0, np.asarray),
    "dense with many zeros": (601, 200, 0.03, np.asarray),
    "sparse with few zeros": (601, 7, 0.6, sp.csr_array),
    "sparse": (601, 100, 0.06, sp.csr_array),
    "wide sparse": (601, 1500, 0.004, sp.csr_array),
}
PARAMETERS = {"gamma": 0.3, "degree": 3, "coef0": 0.5}


def make_rows(layout, seed=0):
    row_count, column_count, density, container = LAYOUTS[layout]
    rng = np.random.default_rng(seed)
    X = (
        rng.normal(size=(row_count, column_count))
        * (rng.random((row_count, column_count)) < density)
        / np.sqrt(column_count * density)
    )
    X[5] = 0
    return container(X)


def compute_reference(name, X, Z=None):
    return pairwise_kernels(X, Z, metric=name, filter_params=True, **PARAMETERS)


def test_the_cases_cover_every_tiling():
    tilings = {
        name: resolve_kernel("rbf", 0.3, 3, 0.0, make_rows(name)).prepare_points(make_rows(name)).tiling
        for name in LAYOUTS
    }
    assert {(tiling.sparse, tiling.direct_distances) for tiling in tilings.values()} == {
        (0, 0),
        (0, 1),
        (1, 0),
    }


@pytest.mark.parametrize("name", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_values_between_two_sets_of_rows(layout, name):
    X, Z = make_rows(layout), make_rows(layout, seed=1)[:50]
    kernel = resolve_kernel(name, X=X, **PARAMETERS)
    for new_rows in (Z, Z.toarray() if sp.issparse(Z) else sp.csr_array(Z)):
        assert_allclose(kernel(new_rows, X), compute_reference(name, Z, X), atol=1e-13, rtol=1e-12)


@pytest.mark.parametrize("name", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_blocks_and_products(layout, name):
    X, rng = make_rows(layout), np.random.default_rng(0)
    order = rng.permutation(X.shape[0])[3:]
    matrix = build_training_matrix(resolve_kernel(name, X=X, **PARAMETERS), X).take(order)
    K, beta = compute_reference(name, X[order]), rng.normal(size=len(order))
    selected_rows, all_rows = np.array([7, 0, 7, 31]), np.arange(len(order))
    assert_allclose(matrix.diagonal, K.diagonal(), atol=1e-13)
    assert_allclose(matrix.to_dense(), K, atol=1e-13)
    assert_allclose(matrix.compute_block(selected_rows, all_rows), K[selected_rows], atol=1e-13)
    assert_allclose(matrix.multiply_block(selected_rows, all_rows, beta), K[selected_rows] @ beta, atol=1e-11)
    assert_allclose(
        matrix.multiply_block(all_rows, all_rows, beta, use_float32=True),
        K @ beta,
        atol=1e-5 * np.abs(K @ beta).max(),
    )
    for step in (0.0, 0.5, 1e12, -1e12):  # An update must not retain the error of a larger one.
        beta[4] += step
        assert_allclose(matrix.dot(beta), K @ beta, atol=1e-11 + 1e-13 * abs(beta[4]))
    if (features := matrix.get_explicit_features()) is not None:
        assert_allclose(features.dot(features.multiply_transpose(beta)), K @ beta, atol=1e-10)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("offsets", [[1.7e9], [-1e8, 1e8], [0.0] * 20 + [1e7]])
@pytest.mark.parametrize("gamma", [0.0, 1e-12, 0.3, 1e9])
def test_gaussian_values_far_from_the_origin(gamma, offsets, container):
    X = make_rows("dense") + np.resize(offsets, 601)[:, None]
    kernel = resolve_kernel("rbf", gamma, 3, 0.0, X)
    assert_allclose(
        kernel(container(X), container(X)), np.exp(-gamma * cdist(X, X, "sqeuclidean")), atol=1e-11
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_gamma_scale_counts_a_weight_as_repeats(layout):
    X = make_rows(layout)
    weight = np.arange(X.shape[0]) % 3
    repeated = np.repeat(X.toarray() if sp.issparse(X) else X, weight, axis=0)
    gamma = resolve_kernel("rbf", "scale", 3, 0.0, X, weight.astype(float)).gamma
    assert gamma == pytest.approx(1 / (X.shape[1] * repeated.var()), rel=1e-12)
