"""`compare` tabulates each form under each solver."""

import pickle

import numpy as np
import pytest
from sklearn import svm
from sklearn.datasets import load_iris

import convexlearn as cl

TINY = [[3, 3], [4, 3], [1, 1]], [1, 1, -1]
X, y = load_iris(return_X_y=True)


def test_every_row_reaches_the_textbook_answer_and_the_model_is_untouched():
    model = cl.SVC(kernel="linear")
    before = pickle.dumps(model)
    table = cl.compare(model, *TINY)
    assert pickle.dumps(model) == before
    assert table["solver"][0] == "auto"
    rows = {(row["form"], row["solver"]) for row in table}
    assert rows >= {
        (form, name) for form in ("dual", "primal") for name in ("auto", "OSQP", "CLARABEL", "SCS")
    }
    assert table["objective"] == pytest.approx(0.25)
    assert set(table["support vectors"]) == {2}
    assert set(table["reason"]) == {""}


def test_multiclass_objective_is_the_sum_over_pairs():
    model, options = cl.SVC(gamma=0.5), {"forms": "dual", "solvers": ["auto", "SCS"]}
    total = cl.compare(model, X, y, **options)
    pair_objectives = [
        cl.compare(model, X, y, pair=pair, **options)["objective"] for pair in ((0, 1), (2, 0), (1, 2))
    ]
    assert total["objective"] == pytest.approx(sum(pair_objectives))
    assert set(total["support vectors"]) == {len(svm.SVC(gamma=0.5, tol=1e-8).fit(X, y).support_)}


def test_options_reach_their_own_solver_and_show_in_its_raw_gap():
    model = cl.SVC(solver="OSQP", solver_options={"eps_abs": 0.1, "eps_rel": 0.1, "polishing": False})
    loose, other = cl.compare(model, X, y, pair=(1, 2), forms="dual", solvers=["OSQP", "CLARABEL"])
    assert loose["final gap"] < 1e-6 < loose["raw gap"]
    assert other["raw gap"] < 1e-6


def test_a_failure_is_a_row_with_its_reason():
    unknown, solved = cl.compare(cl.SVC(), *TINY, forms="dual", solvers=["nope", "auto"])
    assert (unknown["objective"], solved["reason"]) == (None, "")
    assert "unknown" in unknown["reason"]
    (infeasible,) = cl.compare(cl.HardMarginSVC(kernel="linear"), X, y, forms="dual", solvers="auto")
    assert "Class 1 against 2" in infeasible["reason"]
    (timed_out,) = cl.compare(cl.SVC(), X, y, forms="dual", solvers="SCS", max_time=1e-9)
    assert "time limit" in timed_out["reason"]


def test_reasons_print_once_below_the_table_and_only_if_there_are_any():
    table = cl.compare(cl.SVC(), *TINY, solvers=["auto", "<nope>"], forms=["dual", "dual"])
    assert [line.endswith("(1)") for line in str(table).splitlines()[3:7]] == [False, True, False, True]
    assert str(table).count("<nope>' is unknown") == table._repr_html_().count("is unknown") == 1
    assert "<nope>" not in table._repr_html_()
    assert "reason" not in str(table[::2]) + table[::2]._repr_html_()
    assert np.isnan(table[1::2]["objective"]).all()


def test_solver_of_the_model_gets_a_row():
    assert cl.compare(cl.SVC(solver="interior_point"), *TINY, forms="dual")["solver"][1] == "interior_point"


def test_bad_input_raises_instead_of_filling_the_table():
    with pytest.raises(TypeError, match="convexlearn estimator"):
        cl.compare(svm.SVC(), *TINY)
    with pytest.raises(ValueError, match="C"):
        cl.compare(cl.SVC(C=-1), *TINY)
    with pytest.raises(ValueError, match="NaN"):
        cl.compare(cl.SVC(), [[np.nan], [1]], [0, 1])
    with pytest.raises(ValueError, match="forms"):
        cl.compare(cl.SVC(), *TINY, forms="both")
