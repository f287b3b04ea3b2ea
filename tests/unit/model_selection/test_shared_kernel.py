"""Which kernel matrices the folds of a search share."""

import numpy as np

import convexlearn as cl
from convexlearn.model_selection.sharing import SharedKernel


def test_only_a_fold_independent_kernel_that_fits_in_the_cache_is_shared():
    X = np.random.default_rng(0).normal(size=(60, 300))
    assert SharedKernel.build_if_reusable(cl.SVC(gamma=0.1), X) is not None
    for model in cl.SVC(), cl.SVC(gamma=0.1, cache_size=0.01), cl.SVC(kernel="sigmoid", gamma=0.1):
        assert SharedKernel.build_if_reusable(model, X) is None
