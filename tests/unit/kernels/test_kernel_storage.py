"""Caches, low-rank factors and compensated products of a kernel matrix agree with independent references."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

import convexlearn as cl
from convexlearn.kernels.compensated import multiply_compensated
from convexlearn.kernels.low_rank import compute_sampled_factor
from convexlearn.kernels.row_cache import add_row_cache
from convexlearn.kernels.shared_blocks import with_shared_blocks

RANDOM = np.random.default_rng(0)
WIDE_X = RANDOM.normal(size=(700, 100))
K = rbf_kernel(WIDE_X, gamma=0.01)


@pytest.mark.parametrize("capacity", [1, 150, 700])
def test_a_row_cache_gives_the_same_entries_within_its_size(capacity):
    cache, rng = (
        add_row_cache(cl.Gram(WIDE_X, gamma=0.01).matrix, 8 * 700 * capacity),
        np.random.default_rng(1),
    )
    assert cache.values.shape == (capacity, 700)
    for count in (5, 90, 600, 37):
        rows, columns, beta = rng.choice(700, 400), rng.choice(700, count), rng.normal(size=count)
        assert_allclose(
            cache.multiply_block(rows, columns, beta), K[np.ix_(rows, columns)] @ beta, atol=1e-12
        )
        assert_allclose(cache.compute_block(columns), K[np.ix_(columns, columns)], atol=1e-14)


def test_a_pair_of_groups_is_assembled_in_the_order_of_its_rows():
    groups, source = np.arange(700) % 4, cl.Gram(WIDE_X, gamma=0.01).matrix
    shared, rows = with_shared_blocks(source, groups, 1e9), np.flatnonzero(groups % 2)
    assert shared is not source
    assert_allclose(shared.take(rows).to_dense(), K[np.ix_(rows, rows)], atol=1e-14)
    assert with_shared_blocks(source, groups, 1e4) is source


def test_a_compensated_product_is_accurate_under_cancellation():
    matrix, beta = 1 + 1e-9 * RANDOM.normal(size=(40, 3)), 1e10 * RANDOM.normal(size=40)
    beta -= beta.mean()
    expected = [
        float(sum(Fraction(b) * Fraction(k) for b, k in zip(beta, column, strict=True)))
        for column in matrix.T
    ]
    assert_allclose(multiply_compensated(beta, matrix), expected, rtol=1e-14)
    assert not np.allclose(beta @ matrix, expected, rtol=1e-10, atol=0)


def test_a_sampled_factor_recovers_a_kernel_of_low_rank():
    X = WIDE_X[:, :3]
    factor = compute_sampled_factor(cl.Gram(X, "poly", gamma=1, degree=2).matrix, 40)
    assert factor.shape[1] == 6
    assert_allclose(factor @ factor.T, (X @ X.T) ** 2, atol=1e-8)
