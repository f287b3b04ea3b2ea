"""Dates and durations have no fixed unit, so they are rejected wherever a number is expected."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import convexlearn as cl

NUMBERS = np.arange(6.0)
DURATIONS = np.arange(6).astype("m8[D]")
DATES = np.datetime64("2021-01-01") + DURATIONS
CONVERTERS = {
    "array": np.asarray,
    "list": list,
    "objects": lambda values: np.fromiter(values.flat, object).reshape(values.shape),
    "pandas": lambda values: pd.Series(values) if values.ndim == 1 else pd.DataFrame(values),
    "dask": da.from_array,
}


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
@pytest.mark.parametrize("times", [DATES, DURATIONS], ids=["dates", "durations"])
@pytest.mark.parametrize("learner", [cl.LinearRegression, cl.SVR])
def test_times_are_rejected_as_numbers(learner, times, convert):
    model = learner().fit(NUMBERS[:, None], NUMBERS)
    for call in (
        lambda: model.fit(convert(times[:, None]), NUMBERS),
        lambda: model.fit(NUMBERS[:, None], convert(times)),
        lambda: model.fit(NUMBERS[:, None], NUMBERS, sample_weight=convert(times)),
        lambda: np.asarray(model.predict(convert(times[:, None]))),
    ):
        with pytest.raises(ValueError, match="explicit unit"):
            call()


def test_dates_are_class_labels_unless_one_is_missing():
    labels = DATES[[0, 0, 0, 5, 5, 5]]
    assert_array_equal(cl.SVC().fit(NUMBERS[:, None], labels).predict(NUMBERS[:, None]), labels)
    with pytest.raises(ValueError, match="NaT"):
        cl.SVC().fit(NUMBERS[:, None], [*labels[1:], np.datetime64("NaT", "D")])
