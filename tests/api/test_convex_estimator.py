"""`ConvexEstimator` against LIBSVM, LIBLINEAR, closed forms and Clarabel on problems stated in plain CVXPY."""

import io
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import ClassifierMixin, MultiOutputMixin, OutlierMixin, RegressorMixin, clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import convexlearn as cl

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(60, 3)), rng.normal(size=(15, 3))
TARGET = X[:, 0] + X[:, 1] ** 2 / 2 + 0.3 * rng.normal(size=60)
LABELS, GRADES = np.where(TARGET > 0.4, "yes", "no"), 10 * np.digitize(TARGET, [0, 1])
WEIGHT, GROUP = rng.integers(0, 4, size=60).astype(float), X[:, 0] > 0


def compute_rbf(rows, columns):
    return rbf_kernel(rows, columns, gamma=0.3)


class Hinge(ClassifierMixin, cl.ConvexEstimator):
    C: float = 1.0
    kernel: object = "rbf"

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def build_problem(self, X, y, sample_weight):
        f = cl.Function(X, self.kernel, gamma=0.3)
        loss = sample_weight @ cp.pos(1 - cp.multiply(y, f(X)))
        return cp.Problem(cp.Minimize(f.squared_norm / 2 + self.C * loss))


class Ridge(RegressorMixin, cl.ConvexEstimator):
    kernel: object = "rbf"

    def build_problem(self, X, y, sample_weight):
        f = cl.Function(X, self.kernel, gamma=0.3, fit_intercept=False)
        return cp.Problem(cp.Minimize(f.squared_norm + sample_weight @ cp.square(y - f(X))))


class Fair(ClassifierMixin, cl.ConvexEstimator):
    bound: float = 0.05

    def build_problem(self, X, y, group):
        f = cl.Function(X, "linear")
        fair = cp.abs((group - group.mean()) @ f(X)) / len(y) <= self.bound
        loss = cp.sum(cp.pos(1 - cp.multiply(y, f(X))))
        return cp.Problem(cp.Minimize(f.squared_norm / 2 + loss), [fair.set_label("fair")])


class CrammerSinger(ClassifierMixin, cl.ConvexEstimator):
    kernel: str = "linear"

    def build_problem(self, X, y):
        Y = 1.0 * (y[:, None] == np.unique(y))
        f = cl.Function(X, self.kernel, gamma=0.1, n_outputs=len(self.classes_), fit_intercept=False)
        loss = cp.sum(cp.max(f(X) + 1 - Y, axis=1)) - cp.sum(cp.multiply(Y, f(X)))
        return cp.Problem(cp.Minimize(f.squared_norm / 2 + loss))


def solve_fair_problem(rows, labels, group, bound):
    w, b = cp.Variable(3), cp.Variable()
    loss = cp.sum(cp.pos(1 - cp.multiply(np.where(labels == "yes", 1, -1), rows @ w + b)))
    fair = cp.abs((group - group.mean()) @ rows @ w) / len(rows) <= bound
    return cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + loss), [fair]).solve("CLARABEL")


@pytest.mark.slow
@parametrize_with_checks([Hinge(), Ridge()])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", compute_rbf])
@pytest.mark.parametrize("options", [{}, {"form": "dual"}, {"solver": "CLARABEL"}])
def test_hinge_loss_matches_libsvm(kernel, options):
    model = pickle.loads(pickle.dumps(clone(Hinge(C=2, kernel=kernel, **options)).fit(X, LABELS, WEIGHT)))
    kept = WEIGHT > 0
    expected = svm.SVC(C=2, kernel=kernel, gamma=0.3, tol=1e-10).fit(X[kept], LABELS[kept], WEIGHT[kept])
    assert_allclose(model.decision_function(NEW), expected.decision_function(NEW), atol=1e-4)
    assert_allclose(model.functions_["f"].predict(NEW), expected.decision_function(NEW), atol=1e-4)
    assert_array_equal(model.predict(NEW), expected.predict(NEW))
    assert model.form_ == options.get("form", "primal")
    assert (model.solver_ == "CLARABEL") == ("solver" in options)
    assert model.kkt_.ok
    assert cl.check_kkt(model, X, LABELS, WEIGHT).ok


def test_sparse_and_precomputed_input_match_libsvm():
    expected = svm.SVC(gamma=0.3, tol=1e-10)
    scores = expected.fit(X, LABELS).decision_function(NEW)
    assert_allclose(Hinge().fit(sp.csr_array(X), LABELS).decision_function(NEW), scores, atol=1e-4)
    model, K = Hinge(kernel="precomputed"), compute_rbf(X, X)
    assert_allclose(model.fit(K, LABELS).decision_function(compute_rbf(NEW, X)), scores, atol=1e-4)
    assert cl.check_kkt(model, K, LABELS).ok
    assert_allclose(cross_val_score(model, K, LABELS, cv=2), cross_val_score(expected, X, LABELS, cv=2))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_pickle_contains_only_support_vectors(kernel):
    serialized = pickle.dumps(Hinge(kernel=kernel).fit(X, LABELS))
    expected = sorted(svm.SVC(gamma=0.3, tol=1e-10).fit(X, LABELS).support_) if kernel == "rbf" else []
    assert [index for index, row in enumerate(X) if row.tobytes() in serialized] == expected


def test_reordered_columns_are_rejected():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = Ridge().fit(frame, TARGET)
    expected = KernelRidge(kernel="rbf", gamma=0.3).fit(X, TARGET).predict(X)
    for predict in model.predict, model.functions_["f"].predict:
        assert_allclose(predict(frame), expected, atol=1e-6)
        with pytest.raises(ValueError, match="order"):
            predict(frame[["c", "b", "a"]])


def test_check_kkt_rejects_other_data_and_parameters():
    model = Hinge().fit(X, LABELS)
    assert not cl.check_kkt(model, X, LABELS[::-1]).ok
    assert not cl.check_kkt(model, X + 1, LABELS).ok
    assert not cl.check_kkt(model, X[:30], LABELS[:30]).ok
    assert not cl.check_kkt(model.set_params(C=5), X, LABELS).ok
    assert not cl.check_kkt(Hinge(kernel="linear").fit(X, LABELS), X, LABELS, WEIGHT).ok
    with pytest.raises(TypeError, match="checked as fitted"):
        cl.check_kkt(model, X, LABELS, b=0)


def test_shadow_price_and_both_forms_match_clarabel():
    model, expected = Fair().fit(X, LABELS, group=GROUP), solve_fair_problem(X, LABELS, GROUP, 0.05)
    slope = (expected - solve_fair_problem(X, LABELS, GROUP, 0.0501)) / 1e-4
    assert model.shadow_prices_ == {"fair": pytest.approx(slope, rel=1e-2)}
    assert model.primal(X, LABELS, group=GROUP).solve("CLARABEL") == pytest.approx(expected)
    assert model.dual(X, LABELS, group=GROUP).solve("CLARABEL") == pytest.approx(expected)
    assert cl.check_kkt(model, X, LABELS, group=GROUP).ok
    table = cl.compare(model, X, LABELS, group=GROUP, solvers=["auto", "CLARABEL"])
    assert_allclose(table["objective"], [expected] * 4, rtol=1e-6)


def test_cross_validation_splits_side_data():
    results = cross_validate(Fair(), X, LABELS, cv=KFold(2), params={"group": GROUP}, return_estimator=True)
    expected = solve_fair_problem(X[30:], LABELS[30:], GROUP[30:], 0.05)
    assert results["estimator"][0].kkt_.primal_objective == pytest.approx(expected)


@pytest.mark.parametrize("search_class", [GridSearchCV, cl.PathSearchCV])
def test_search_over_a_pipeline_matches_libsvm(search_class):
    search = search_class(make_pipeline(StandardScaler(), Hinge()), {"hinge__C": [0.1, 3]}, cv=2).fit(
        X, LABELS
    )
    expected = GridSearchCV(make_pipeline(StandardScaler(), svm.SVC(gamma=0.3)), {"svc__C": [0.1, 3]}, cv=2)
    assert_allclose(
        search.cv_results_["mean_test_score"], expected.fit(X, LABELS).cv_results_["mean_test_score"]
    )
    assert cl.check_kkt(search, X, LABELS).ok


@pytest.mark.parametrize("labels", [LABELS, GRADES])
def test_all_classes_at_once_match_liblinear(labels):
    model = CrammerSinger().fit(X, labels)
    expected = svm.LinearSVC(multi_class="crammer_singer", fit_intercept=False, tol=1e-9, random_state=0)
    assert_allclose(model.decision_function(NEW), expected.fit(X, labels).decision_function(NEW), atol=1e-4)
    assert_array_equal(model.predict(NEW), expected.predict(NEW))
    assert cl.check_kkt(model, X, labels).ok


def test_check_kkt_on_a_kernel_function_with_several_outputs():
    model = CrammerSinger(kernel="rbf").fit(X, GRADES)
    assert cl.check_kkt(model, X, GRADES).ok
    assert not cl.check_kkt(model, X, GRADES[::-1]).ok


def test_several_targets_match_kernel_ridge():
    class MultiRidge(MultiOutputMixin, RegressorMixin, cl.ConvexEstimator):
        def build_problem(self, X, y):
            f = cl.Function(X, gamma=0.3, n_outputs=2, fit_intercept=False)
            return cp.Problem(cp.Minimize(f.squared_norm + cp.sum_squares(y - f(X))))

    Y = np.column_stack([TARGET, X[:, 2]])
    model = MultiRidge().fit(X, Y)
    assert_allclose(
        model.predict(NEW), KernelRidge(kernel="rbf", gamma=0.3).fit(X, Y).predict(NEW), atol=1e-4
    )
    assert cl.check_kkt(model, X, Y).ok


def test_outlier_detector_without_y_matches_libsvm():
    class OneClass(OutlierMixin, cl.ConvexEstimator):
        def build_problem(self, X):
            f = cl.Function(X, gamma=0.3)
            return cp.Problem(cp.Minimize(f.squared_norm / 2 + cp.sum(cp.pos(-f(X))) + 0.31 * len(X) * f.b))

    model, expected = OneClass().fit(X), svm.OneClassSVM(gamma=0.3, nu=0.31, tol=1e-10).fit(X)
    assert_allclose(model.decision_function(NEW), expected.decision_function(NEW), atol=1e-4)
    assert_array_equal(model.predict(NEW), expected.predict(NEW))
    assert cl.check_kkt(model, X).ok


def test_plain_variables_require_a_custom_predict():
    class LeastSquares(RegressorMixin, cl.ConvexEstimator):
        def build_problem(self, X, y):
            return cp.Problem(cp.Minimize(cp.sum_squares(X @ cp.Variable(3, name="theta") - y)))

    class Predicting(LeastSquares):
        def predict(self, X):
            return X @ self.variables_["theta"]

    with pytest.raises(NotImplementedError, match=r"Override predict.*theta"):
        LeastSquares().fit(X, TARGET).predict(NEW)
    assert_allclose(Predicting().fit(X, TARGET).predict(NEW), NEW @ np.linalg.lstsq(X, TARGET)[0], atol=1e-6)


def test_default_scores_come_only_from_a_unique_function_on_the_rows():
    class TwoFunctions(RegressorMixin, cl.ConvexEstimator):
        def build_problem(self, X, y, extra=None):
            rows = X if extra is None else extra
            f, g = cl.Function(X, "linear"), cl.Function(rows, "linear", fit_intercept=False, name="g")
            return cp.Problem(
                cp.Minimize(g.squared_norm + cp.sum_squares(f(X) - y) + cp.sum_squares(g(rows) - y))
            )

    class Transformed(Ridge):
        def build_problem(self, X, y, sample_weight):
            return super().build_problem(X**2, y, sample_weight)

    expected = (
        np.column_stack([NEW, np.ones(15)]) @ np.linalg.lstsq(np.column_stack([X, np.ones(60)]), TARGET)[0]
    )
    assert_allclose(TwoFunctions().fit(X, TARGET, extra=X**2).predict(NEW), expected, atol=1e-4)
    for model in TwoFunctions(), Transformed():
        with pytest.raises(NotImplementedError, match="no default scores"):
            model.fit(X, TARGET).predict(NEW)


@pytest.mark.parametrize(
    ("model", "y", "arguments", "error", "message"),
    [
        (CrammerSinger(), GRADES, {"sample_weight": WEIGHT}, TypeError, "no parameter sample_weight"),
        (Hinge(), LABELS, {"group": GROUP}, TypeError, "unexpected keyword argument 'group'"),
        (Fair(), LABELS, {}, TypeError, "missing a required argument: 'group'"),
        (Fair(), LABELS, {"group": GROUP[:5]}, ValueError, "one entry for each"),
        (Fair(bound=-1), LABELS, {"group": GROUP}, cl.InfeasibleError, "fair"),
        (Fair(bound=-1, form="dual"), LABELS, {"group": GROUP}, cl.InfeasibleError, "fair"),
        (Hinge(), GRADES, {}, ValueError, "y has 3 classes"),
        (Hinge(form="both"), LABELS, {}, ValueError, "form must be"),
        (cl.ConvexEstimator(), None, {}, NotImplementedError, "must define build_problem"),
    ],
)
def test_failed_fit_leaves_the_estimator_unfitted(model, y, arguments, error, message):
    with pytest.raises(error, match=message):
        model.fit(X, y, **arguments)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_time": 1e-9}])
@pytest.mark.parametrize("form", ["primal", "dual"])
def test_limit_gives_a_warning_and_an_uncertified_model(limit, form):
    with pytest.warns(ConvergenceWarning, match="Hinge stopped") as caught:
        model = Hinge(C=100, form=form, **limit).fit(X, LABELS)
    assert caught[0].filename == __file__
    assert not model.kkt_.ok
    assert model.predict(NEW).shape == (15,)


def test_progress_read_only_state_and_save(capsys):
    model = Hinge(kernel="linear", verbose=True).fit(X, LABELS)
    assert "Hinge: 100%" in capsys.readouterr().err
    for array in model.variables_["w"], model.functions_["f"].w:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    with pytest.raises(ValueError, match="pickle"):
        cl.save(model, io.BytesIO())
