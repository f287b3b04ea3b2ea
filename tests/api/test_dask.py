"""Dask arrays: the numerical cases on Dask's own synchronous scheduler, and the rest on a real cluster."""

import io
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import count

import cloudpickle
import dask
import dask.array as da
import joblib
import numpy as np
import psutil
import pytest
import scipy.sparse as sp
from distributed import Client, Future, LocalCluster
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from textbook import sample_cases

import convexlearn as cl
from convexlearn import TooLargeError

GATHER_LIMIT_KEY = "convexlearn.gather-limit"
#: Each learner, with its number of classes or 0 for regression.
LEARNERS = {
    "svc": (cl.SVC(kernel="linear"), 2),
    "svc-3": (cl.SVC(kernel="linear"), 3),
    "squared-hinge": (cl.SVC(kernel="linear", loss="squared_hinge"), 2),
    "svr": (cl.SVR(kernel="linear"), 0),
    "lssvc": (cl.LSSVC(kernel="linear"), 3),
    "lssvr": (cl.LSSVR(kernel="linear"), 0),
    "logistic": (cl.LogisticRegression(tol=1e-10), 2),
    "softmax": (cl.LogisticRegression(tol=1e-10), 3),
    "least-squares": (cl.LinearRegression(), 0),
}


def make_dataset(class_count, row_count=6000, column_count=6):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    target = X.sum(axis=1) / np.sqrt(column_count) + rng.normal(size=row_count) / 2
    return X, np.digitize(target, [-0.4, 0.4][: class_count - 1]) if class_count else target


def assert_same_optimum(model, X, y, lazy, weight=None, wrap=lambda values: values):
    expected = clone(model).fit(X, y, weight)
    actual = clone(model).fit(lazy, wrap(y), None if weight is None else wrap(weight))
    assert actual.kkt_.ok
    assert actual.kkt_.primal_objective == pytest.approx(expected.kkt_.primal_objective, rel=1e-9)
    assert cl.check_kkt(actual, X, y, weight).ok
    return actual, expected


@pytest.fixture(autouse=True)
def _use_synchronous_scheduler(request):
    with dask.config.set({} if "client" in request.fixturenames else {"scheduler": "sync"}):
        yield


@pytest.mark.parametrize("name", LEARNERS)
def test_offsets_mixed_units_and_zero_weights(name):
    model, class_count = LEARNERS[name]
    X, y = make_dataset(class_count)
    X = X * np.logspace(-3, 3, 6) + [0, 1e4, 0, -1e6, 0, 0]
    weight = np.random.default_rng(1).integers(4, size=len(y)) * (np.arange(len(y)) >= 7)
    lazy = da.from_array(X, chunks=((7, 3000, 0, 1, 2992), (4, 2)))
    with dask.config.set({GATHER_LIMIT_KEY: X.nbytes // 2}):
        actual, expected = assert_same_optimum(model, X, y, lazy, weight, lambda v: da.from_array(v, 1111))
    np.testing.assert_allclose(actual.coef_, expected.coef_, rtol=1e-3)


@pytest.mark.parametrize("name", sample_cases(["lssvr", "svc", "logistic", "least-squares"], 2))
def test_dependent_columns_are_not_gathered(name):
    model, class_count = LEARNERS[name]
    X, y = make_dataset(class_count)
    X = 1e4 * np.column_stack([X, X[:, 0] + X[:, 1]])
    with dask.config.set({GATHER_LIMIT_KEY: X.nbytes // 4}):
        assert_same_optimum(model, X, y, da.from_array(X, (2000, -1)))


@pytest.mark.slow
def test_a_softmax_with_too_many_weights_to_factorize():
    X, y = make_dataset(3, row_count=60, column_count=1600)
    with dask.config.set({GATHER_LIMIT_KEY: X.nbytes // 4}):
        assert_same_optimum(cl.LogisticRegression(C=0.01, tol=1e-10), X, y, da.from_array(X, (30, -1)))


def test_one_class():
    X = make_dataset(0, row_count=2000)[0] + 3
    actual, expected = assert_same_optimum(cl.OneClassSVM(kernel="linear"), X, None, da.from_array(X, 700))
    np.testing.assert_array_equal(actual.predict(X), expected.predict(X))


def test_too_many_rows_on_the_margin_are_rejected():
    X, y = make_dataset(0, row_count=3000)
    with dask.config.set({GATHER_LIMIT_KEY: X.nbytes // 4}), pytest.raises(TooLargeError, match="w = 0"):
        # A rare label that is independent of X leaves every row of the other class on the margin.
        cl.SVC(kernel="linear").fit(da.from_array(X, 1000), np.arange(len(y)) % 10 == 0)


def test_block_dtypes_formats_and_chunk_sizes():
    X, y = make_dataset(2, row_count=600)
    model, lazy, mask = cl.LSSVC(kernel="linear"), da.from_array(X, (200, 4)), X[:, 0] > -1
    assert_same_optimum(model, X.astype(np.float32), y, lazy.astype(np.float32))
    assert_same_optimum(model, (9 * X).astype(np.int8), y, (9 * lazy).astype(np.int8))
    assert_same_optimum(model, X, y, da.from_array(X, (15, -1)))
    assert_same_optimum(model, X, y, lazy.rechunk({1: -1}).map_blocks(sp.csr_matrix))
    unknown_chunks = lazy[lazy[:, 0] > -1]
    actual, expected = assert_same_optimum(model, X[mask], y[mask], unknown_chunks)
    np.testing.assert_array_equal(actual.predict(unknown_chunks).compute(), expected.predict(X[mask]))
    assert np.isnan(unknown_chunks.shape[0])


@pytest.mark.parametrize("container", sample_cases([sp.coo_array, sp.coo_matrix, sp.csc_array], 3))
@pytest.mark.parametrize("model", [cl.SVC(kernel="linear"), cl.SVC(), cl.LogisticRegression()], ids=str)
def test_sparse_chunks_in_other_formats(model, container):
    X, y = make_dataset(2, row_count=90)
    for chunks in ((30, -1), (30, 4)):
        lazy = da.from_array(X, chunks).map_blocks(container, meta=container((0, 0)))
        actual, expected = assert_same_optimum(model, X, y, lazy)
        np.testing.assert_array_equal(actual.predict(lazy).compute(), expected.predict(X))


@pytest.mark.parametrize("name", ["svc", "svr", "logistic", "least-squares"])
def test_score_with_unknown_chunk_sizes(name):
    model, class_count = LEARNERS[name]
    X, y = make_dataset(class_count, row_count=200)
    model, mask, weight = clone(model).fit(X, y), X[:, 0] > -1, 1.0 + np.arange(200) % 3
    lazy = [da.from_array(values, 50)[da.from_array(mask, 50)] for values in (X, y, weight)]
    assert model.score(*lazy) == pytest.approx(model.score(X[mask], y[mask], weight[mask]))


@pytest.mark.parametrize(
    "model", [cl.LogisticRegression(), cl.Perceptron(), cl.SVC(), cl.OneClassSVM()], ids=str
)
def test_a_lazy_prediction_is_unaffected_by_a_refit(model):
    X = make_dataset(0, row_count=100)[0]
    y = (X[:, 0] > 0).astype(int)
    model = clone(model).fit(X, np.array(["no", "yes"])[y])
    expected, lazy = model.predict(X), model.predict(da.from_array(X, 50))
    model.fit(2 - X, np.array(["cat", "dog"])[y])
    np.testing.assert_array_equal(lazy.compute(), expected)


def test_support_vectors_are_lazy_and_checked():
    X, y = make_dataset(3, row_count=900)
    lazy = da.from_array(X, (200, -1))
    model = pickle.loads(pickle.dumps(cl.SVC(kernel="linear").fit(lazy, y)))
    assert isinstance(model.support_vectors_, da.Array)
    np.testing.assert_array_equal(model.support_vectors_.compute(), X[model.support_])
    assert not cl.check_kkt(model, lazy + 1e-3, y).ok
    vars(model)["coef_"] = 1.1 * model.coef_
    assert not cl.check_kkt(model, lazy, y).ok


def test_a_saved_fit_is_plotted_without_its_support_vectors():
    (X, y), file = make_dataset(2, row_count=100), io.BytesIO()
    cl.save(model := cl.SVC(kernel="linear").fit(da.from_array(X, 50), y), file)
    ax = cl.plot.slackness(cl.load(io.BytesIO(file.getvalue())), X, y, ax=Figure().subplots())
    assert f"not a support vector ({100 - len(model.support_)})" in ax.get_legend_handles_labels()[1]


def test_invalid_input_is_rejected():
    X, y = make_dataset(2, row_count=100)
    model = cl.LogisticRegression().fit(X, y)
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        model.fit(da.from_array(X), y[1:])
    with pytest.raises(ValueError, match="two dimensions"):
        model.fit(da.from_array(X[:, 0]), y)
    with pytest.raises(ValueError, match="at least one row"):
        model.fit(da.from_array(X[:0]), y[:0])
    with pytest.raises(ValueError, match="chunks specifies"):
        model.fit(da.from_array(X).map_blocks(lambda block: block[:, :2]), y)
    with pytest.raises(ValueError, match="expecting 6 features"):
        model.predict(da.from_array(X[:, :5]))
    X[77, 2] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.fit(da.from_array(X, 30), y)
    with pytest.raises(ValueError, match="NaN"):
        model.predict(da.from_array(X, 30)).compute()


@pytest.mark.parametrize(
    "parameters", [{"solver": "CLARABEL"}, {"form": "primal"}, {"penalty": "l1"}, {"kernel": "rbf"}], ids=str
)
def test_parameters_that_need_local_rows_respect_the_gather_limit(parameters):
    X, y = make_dataset(2, row_count=80)
    model, lazy = cl.SVC(kernel="linear").set_params(**parameters), da.from_array(X, 30)
    assert_same_optimum(model, X, y, lazy)
    with (
        dask.config.set({GATHER_LIMIT_KEY: X.nbytes - 1}),
        pytest.raises(TooLargeError, match="would gather 80 rows"),
    ):
        model.fit(lazy, y)


def make_unreadable_array(shape, chunks):
    return da.empty(shape, chunks=chunks).map_blocks(lambda block: 1 / 0, meta=np.empty((0, 0)))


def test_an_oversized_kernel_fit_is_rejected_before_any_block_is_read():
    X = make_unreadable_array((10**9, 100), (10**7, 100))
    with pytest.raises(TooLargeError, match=r"800,000\.0 MB.*Nystroem"):
        cl.SVC().fit(X, X[:, 0])


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (cl.SVC(), "predict"),
        (cl.SVC(kernel="poly"), "decision_function"),
        (cl.SVR(), "predict"),
        (cl.OneClassSVM(), "predict"),
        (cl.LogisticRegression(), "predict_proba"),
    ],
)
def test_prediction_is_lazy(model, method):
    X, y = load_iris(return_X_y=True)
    predict = getattr(model.fit(X, y if isinstance(model, cl.SVR) else np.array(["a", "bb", "c"])[y]), method)
    assert predict(make_unreadable_array((10**9, 4), (10**8, 4))).shape[0] == 10**9
    lazy, expected = predict(da.from_array(X, ((100, 0, 50), (3, 1)))), predict(X)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert lazy.compute().ravel().tolist() == pytest.approx(expected.ravel().tolist(), abs=1e-12)


def start_two_worker_cluster(**parameters):
    # With the dashboard off, status pages are still served, so each is given a free port on loopback.
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address="127.0.0.1:0",
        **parameters,
    )


class ObservedClient(Client):
    """Calls `observer(graph, results)` after each computation."""

    observer = None

    def get(self, graph, keys, **options):
        results = super().get(graph, keys, **options)
        if self.observer is not None:
            self.observer(graph, results)
        return results


@pytest.fixture(scope="module")
def shared_client():
    with start_two_worker_cluster() as cluster, ObservedClient(cluster) as client:
        yield client


@pytest.fixture
def client(shared_client):
    yield shared_client
    shared_client.observer = None


@pytest.mark.slow
def test_an_array_larger_than_the_memory_of_all_the_workers(tmp_path):
    X = da.random.default_rng(0).normal(size=(20_000, 50), chunks=(2500, -1))
    rows, limit = X.compute(), X.nbytes // 4
    y = rows[:, 0] + np.random.default_rng(1).normal(size=len(rows)) > 0
    # The limit applies to the data that a worker holds, since the interpreter alone is larger than it.
    memory_config = {
        f"distributed.worker.memory.{action}": False for action in ("spill", "pause", "terminate")
    }
    with (
        dask.config.set(memory_config | {GATHER_LIMIT_KEY: limit}),
        start_two_worker_cluster(memory_limit=limit, processes=False, local_directory=tmp_path) as cluster,
        Client(cluster, set_as_default=False) as client,
        dask.config.set(scheduler=client),
    ):
        assert_same_optimum(cl.SVC(kernel="linear"), rows, y, X)
        spilled = client.run(lambda dask_worker: dask_worker.data.cumulative_metrics["disk-read", "bytes"])
    assert sum(spilled.values()) > X.nbytes


@pytest.mark.parametrize("name", ["svc", "lssvc", "logistic", "least-squares"])
@pytest.mark.slow
def test_transferred_bytes_are_a_fraction_of_x(client, name):
    """Counts every byte of every graph that is sent, and of every result that is received."""
    model, class_count = LEARNERS[name]
    X = da.random.default_rng(0).normal(size=(30_000, 200), chunks=(15_000, -1))
    target = (X[:, :5].sum(axis=1) + da.random.default_rng(1).normal(size=30_000)).compute()
    y = np.digitize(target, [-1, 1][: class_count - 1]) if class_count else target
    sent, received = [], []

    def record_sizes(graph, results):
        sent.append(len(cloudpickle.dumps(graph)))
        received.append(len(cloudpickle.dumps(results)))

    client.observer = record_sizes
    actual = clone(model).fit(X, y)
    assert 3 < len(sent) < 100
    assert max(sent + received) < X.nbytes / 5
    assert sum(sent + received) < X.nbytes / 2
    del received[:]
    assert cl.check_kkt(actual, X, y).ok
    assert sum(received) < X.nbytes / 3


@pytest.mark.slow
def test_large_vectors_cause_no_warning_and_no_configuration_change(client):
    """One vector with an entry per row exceeds the 10 MB at which the client warns about a large graph."""
    X = da.random.default_rng(0).normal(size=(1_500_000, 2), chunks=(750_000, -1))
    key, thresholds = "distributed.admin.large-graph-warning-threshold", {}
    y = X.compute() @ [1, 2] + np.random.default_rng(1).normal(size=len(X))
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(cl.LinearRegression().fit, X, y)
        while not wait([future], timeout=0.005).done:
            thresholds[dask.config.get(key)] = True
    assert list(thresholds) == [dask.config.get(key)]
    np.testing.assert_allclose(future.result().coef_, [1, 2], atol=0.01)


@pytest.mark.slow
def test_class_pairs_run_on_the_cluster(client):
    assert_pairs_run_in_other_processes("dask")


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array], ids=["numpy", "dask"])
def test_a_search_runs_on_the_cluster(client, wrap):
    X, y = make_dataset(2, row_count=300)
    model, grid = cl.LSSVC(kernel="linear"), {"C": [1e-4, 1]}
    with joblib.parallel_config(backend="dask"):
        actual = cl.PathSearchCV(model, grid, cv=3, n_jobs=2, error_score="raise").fit(wrap(X), y)
    expected = GridSearchCV(model, grid, cv=3).fit(X, y)
    np.testing.assert_allclose(actual.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])


@pytest.mark.slow
def test_class_pairs_run_on_loky_whose_fresh_processes_never_import_dask():
    assert_pairs_run_in_other_processes("loky")


def assert_pairs_run_in_other_processes(backend):
    class ProcessCheckingSVC(cl.SVC):
        def build_task(self, data, pair):
            assert os.getpid() != parent_pid
            assert ("dask" in sys.modules) == (backend == "dask")
            return super().build_task(data, pair)

    (X, y), parent_pid = load_iris(return_X_y=True), os.getpid()
    with joblib.parallel_config(backend=backend):
        actual = ProcessCheckingSVC(n_jobs=2).fit(X, y)
    np.testing.assert_allclose(actual.dual_coef_, cl.SVC().fit(X, y).dual_coef_, atol=1e-9)


@pytest.mark.slow
def test_a_worker_lost_in_the_middle_of_a_fit(client):
    X, y = make_dataset(2)
    passes, lost = count(), []

    def kill_worker(graph, results):
        if next(passes) == 7:
            futures = [value for value in graph.values() if isinstance(value, Future)]
            address = next(iter(client.who_has(futures).values()))[0]
            lost.append(psutil.Process(client.run(os.getpid, workers=[address])[address]))
            lost[0].kill()

    client.observer = kill_worker
    assert_same_optimum(cl.SVC(kernel="linear"), X, y, da.from_array(X, (1500, -1)) + 0)
    assert not psutil.wait_procs([lost[0]], timeout=60)[1]
    assert next(passes) > 12
