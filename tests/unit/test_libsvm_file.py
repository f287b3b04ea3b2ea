import gzip

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from convexlearn.libsvm_file import read_libsvm

SAMPLE = b"+1 1:0.5 3:-2 \n-1 2:1e3 # a comment\n"


@pytest.mark.parametrize(
    "content",
    [SAMPLE, b"\xef\xbb\xbf" + SAMPLE, SAMPLE.replace(b"\n", b"\r\n"), SAMPLE.replace(b"\n", b"\r")],
)
def test_reads_rows_and_labels(tmp_path, content):
    (tmp_path / "data").write_bytes(content)
    X, y, is_kernel = read_libsvm(tmp_path / "data")
    assert not is_kernel
    assert X.tolist() == [[0.5, 0, -2], [0, 1000, 0]]
    assert y.tolist() == [1, -1]


def test_wide_data_stays_sparse(tmp_path):
    (tmp_path / "data").write_text("1 1:1\n-1 1000:2\n")
    X = read_libsvm(tmp_path / "data").X
    assert (X.format, X.shape, X[1, 999]) == ("csr", (2, 1000), 2)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1], [2, 0], [1, 0, 1, 2]])
def test_row_numbers_select_the_columns_of_a_kernel(tmp_path, order):
    K = np.array([[4, 0, 1], [0, 5, 2], [1, 2, 6]])
    lines = [f"{i} 0:{i + 1} 1:{K[i, 0]} 2:{K[i, 1]} 3:{K[i, 2]}\n" for i in order]
    (tmp_path / "data").write_text("".join(lines))
    X, y, is_kernel = read_libsvm(tmp_path / "data")
    assert is_kernel
    assert (X.tolist(), y.tolist()) == (K[np.ix_(order, order)].tolist(), order)


@pytest.mark.parametrize(
    "X",
    [
        [[0.5, 1, 2], [1.5, 2, 1]],
        [[1, 1, 2], [1, 2, 1]],
        [[1, 1, 2], [2, 2, 1], [1, 3, 3]],
        [[1, 5, 2], [2, 2, 1], [3, 3, 3], [4, 1, 1]],
    ],
    ids=["real", "constant", "categorical", "row index"],
)
def test_column_zero_can_be_a_feature(tmp_path, X):
    dump_svmlight_file(X, np.arange(len(X)), str(tmp_path / "data"))
    dataset = read_libsvm(tmp_path / "data")
    assert (dataset.X.tolist(), dataset.is_kernel) == (X, False)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no rows"),
        (b"# nothing\n\n", "no rows"),
        (gzip.compress(SAMPLE, mtime=0), "not UTF-8"),
        (SAMPLE.decode().encode("utf-16"), "not UTF-8"),
        (bytes(5000), "not in LIBSVM format"),
        (b"label,age\n1,40\n", "not in LIBSVM format.*label,age"),
        (b"1 0.5 2\n", "not in LIBSVM format"),
        (b"1 2:1 1:1\n", "not in LIBSVM format"),
        (b"1 -1:1\n", "not in LIBSVM format"),
        (b"1\n-1\n", "no features"),
        (b"1 1:1\n1\n-1 1:nan\n", "row 3 contains NaN"),
        (b"inf 1:1\n", "row 1 contains NaN or infinity"),
        (b"1 0:1 1:1 2:5\t3:1\n1 0:2 2:1\n-1 0:3 3:1\n", "precomputed kernel.*symmetric"),
        (b"1 0:0 1:1\n1 0:1 2:1\n-1 0:2 3:1\n", "precomputed kernel.*counted from 1"),
        (b"1 2000000000:1\n", "column index"),
        (b"1 99999999999999999999:1\n", "column index"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_gets_one_line(tmp_path, monkeypatch, content, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(ValueError, match=f"^Cannot read 'data': .*{cause}") as caught:
        read_libsvm("data")
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 250


def test_a_missing_file_and_a_directory(tmp_path):
    with pytest.raises(ValueError, match="absent': No such file"):
        read_libsvm(tmp_path / "absent")
    with pytest.raises(ValueError, match=r"Is a directory|Permission denied"):
        read_libsvm(tmp_path)
