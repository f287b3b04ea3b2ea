"""Data sets for the benchmarks: generated ones, and the real ones in a directory of .npz files."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import make_classification, make_friedman1
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import StandardScaler

REGRESSION = {"abalone", "california", "friedman"}
GENERATED = {"blobs", "classes", "friedman", "words"}
TEXT = {"sms_spam", "rt_polarity", "words"}


def generate_dataset(name, rows, columns=20):
    """Return two classes (blobs), eight (classes), a regression (friedman), or sparse counts (words)."""
    if name == "friedman":
        return make_friedman1(rows, max(columns, 5), noise=1.0, random_state=0)
    if name == "words":
        rng = np.random.default_rng(0)
        words = np.minimum(rng.zipf(1.2, size=(rows, 40)), columns) - 1
        X = sp.csr_matrix((np.ones(words.size), (np.repeat(np.arange(rows), 40), words.ravel())))
        score = X @ rng.normal(size=X.shape[1])
        return X, (score + rng.normal(size=rows) > np.median(score)).astype(int)
    classes = 8 if name == "classes" else 2
    informative = min(max(columns // 2, 4), 30)
    return make_classification(
        rows,
        columns,
        n_informative=informative,
        n_redundant=0,
        n_classes=classes,
        flip_y=0.03,
        random_state=0,
    )


def read_dataset(data_directory, name):
    with np.load(Path(data_directory) / f"{name}.npz") as file:
        if "X" in file:
            return file["X"].astype(float), file["y"]
        parts = file["data"].astype(float), file["indices"].astype(np.int32), file["indptr"].astype(np.int32)
        return sp.csr_matrix(parts, shape=tuple(file["shape"])), file["y"]


def load_dataset(name, data_directory=None, rows=None, columns=20):
    """Return X and y, shuffled and preprocessed: text as TF-IDF, pixels in [0, 1], measurements standardized."""
    X, y = generate_dataset(name, rows, columns) if name in GENERATED else read_dataset(data_directory, name)
    order = np.random.default_rng(0).permutation(len(y))[:rows]
    X, y = X[order], y[order]
    if name in TEXT:
        X = TfidfTransformer().fit_transform(X)
    elif name == "mnist5k":
        X /= 255
    elif name not in ("a9a", "w8a"):
        X = StandardScaler(copy=False).fit_transform(X)
    return X, (y - y.mean()) / y.std() if name in REGRESSION else y
