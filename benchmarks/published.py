"""Reproduce published SVM results, and exit with an error if any differs.

    python benchmarks/published.py DIRECTORY

DIRECTORY holds LIBSVM's `heart_scale`, and svmguide1, svmguide3 and w8a as .npz files (see data.py).
An objective may differ by one part in a million, and a count of correct test rows by one.
"""

import argparse
import math
import sys
from pathlib import Path

import numpy as np
from data import read_dataset
from sklearn.datasets import load_svmlight_file
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import convexlearn as cl


def compare_objective(model, expected):
    actual = model.kkt_.primal_objective
    return "objective", expected, actual, math.isclose(actual, expected, rel_tol=1e-6)


def compare_exactly(quantity, expected, actual):
    return quantity, expected, actual, math.isclose(actual, expected, abs_tol=1e-9)


def compare_test_accuracy(model, data_directory, name, expected):
    """Fit on the customary training rows, and count on the rest."""
    X, y = read_dataset(data_directory, name)
    with np.load(data_directory / f"{name}.npz") as file:
        n = int(file["n_train"])
    actual = int((model.fit(X[:n], y[:n]).predict(X[n:]) == y[n:]).sum())
    return f"right of {len(y) - n}", expected, actual, abs(actual - expected) <= 1


def iterate_comparisons(data_directory):
    """Yield each case, quantity, published value, computed value, and whether they agree."""
    case, model = "heart_scale (LIBSVM FAQ)", cl.SVC(gamma="auto")
    model.fit(*load_svmlight_file(data_directory / "heart_scale"))
    yield case, *compare_objective(model, 100.87729)
    yield case, *compare_exactly("support vectors", 132, len(model.support_))
    yield case, *compare_exactly("at the bound", 107, int((model.roles_ == cl.Role.AT_BOUND).sum()))

    case = "svmguide1 raw (Hsu, Chang, Lin)"
    yield case, *compare_test_accuracy(model, data_directory, "svmguide1", 2677)
    yield case, *compare_objective(model, 1061.52892)
    for name, C, gamma, expected in ("svmguide1", 2, 2, 3875), ("svmguide3", 128, 0.125, 36):
        scaled = make_pipeline(MinMaxScaler((-1, 1)), cl.SVC(C=C, gamma=gamma))
        yield (
            f"{name} scaled (Hsu, Chang, Lin)",
            *compare_test_accuracy(scaled, data_directory, name, expected),
        )

    yield (
        "w8a (Wen et al.)",
        *compare_objective(cl.SVC(C=16, gamma=1 / 32).fit(*read_dataset(data_directory, "w8a")), 15885.845),
    )

    model = cl.HardMarginSVC(kernel="linear").fit([[3, 3], [4, 3], [1, 1]], [1, 1, -1])
    expected = {"w₁": 0.5, "w₂": 0.5, "b": -2, "α₁": 0.25, "α₂": 0, "α₃": 0.25}
    actual = [*model.coef_[0], *model.intercept_, *model.multipliers_["alpha"]]
    for (quantity, value), actual_value in zip(expected.items(), actual, strict=True):
        yield "example 7.1 (Li Hang)", *compare_exactly(quantity, value, actual_value)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", type=Path)
    rows = list(iterate_comparisons(parser.parse_args().data_directory))
    formatted_rows = [
        (case, quantity, f"{expected:.9g}", f"{actual:.9g}", "agrees" if agrees else "DIFFERS")
        for case, quantity, expected, actual, agrees in rows
    ]
    print(cl.Table(["case", "quantity", "published", "found", "result"], formatted_rows))
    return int(not all(row[-1] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
