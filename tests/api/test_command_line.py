"""`python -m convexlearn`."""

import io
import sys

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file
from textbook import ALL_LEARNERS

from convexlearn.__main__ import main


@pytest.fixture
def three_class_file(tmp_path):
    y, path = np.arange(18) % 3, str(tmp_path / "rows.txt")
    dump_svmlight_file(np.random.default_rng(0).normal(size=(18, 3)) + 6 * np.eye(3)[y], y, path)
    return path


@pytest.fixture
def kernel_file(tmp_path):
    """The linear kernel of the points (3, 3), (4, 3) and (1, 1)."""
    (path := tmp_path / "kernel").write_text("1 0:1 1:18 2:21 3:6\n1 0:2 1:21 2:25 3:7\n-1 0:3 1:6 2:7 3:2\n")
    return str(path)


@pytest.mark.slow
def test_default_output_fits_two_screens(capsys):
    main([])
    text = capsys.readouterr().out
    for expected in ("breast cancer", "minimise", "maximise", "OSQP", "Certified optimal", "relative gap"):
        assert expected in text
    assert len(text.splitlines()) <= 70
    assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_stdout_without_mathematical_symbols_gets_escapes(encoding, kernel_file, monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    monkeypatch.setattr(sys, "stdout", stdout)
    main([kernel_file])
    text = stdout.buffer.getvalue().decode(encoding)
    assert "Certified optimal" in text
    assert r"\u2265" in text


@pytest.mark.parametrize("learner", ALL_LEARNERS)
def test_every_learner_is_certified(learner, three_class_file, capsys):
    main([three_class_file, "--learner", learner.__name__])
    text = capsys.readouterr().out
    assert "Certified optimal" in text
    assert max(map(len, text.splitlines())) <= 100


def test_kernel_file_is_fitted_as_a_kernel(kernel_file, capsys):
    main([kernel_file])
    text = capsys.readouterr().out
    assert "kernel=precomputed" in text
    # w = (0.5, 0.5) and no row has slack.
    assert "Primal objective: 0.25" in text


def test_multiclass_kernel_file_is_sampled_by_rows_and_columns(tmp_path, capsys):
    dump_svmlight_file(
        np.column_stack([np.arange(1, 7), np.eye(6)]), np.arange(6) % 3, path := str(tmp_path / "K")
    )
    main([path])
    text = capsys.readouterr().out
    assert "classes 0 and 1" in text
    assert "K ∈ ℝ⁴ˣ⁴" in text


@pytest.mark.parametrize("options", [["--kernel", "rbf"], ["--learner", "Perceptron"], ["--gamma", "1"]])
def test_option_that_conflicts_with_a_kernel_file_is_refused(options, kernel_file, capsys):
    with pytest.raises(SystemExit):
        main([kernel_file, *options])
    assert "precomputed" in capsys.readouterr().err


def test_options_reach_the_model(tmp_path, capsys):
    (path := tmp_path / "textbook").write_text("1 1:3 2:3\n1 1:4 2:3\n-1 1:1 2:1\n")
    main([str(path), "--kernel", "linear", "--C", "0.125", "--solver", "OSQP", "--form", "primal"])
    text = capsys.readouterr().out
    # Both multipliers are at C, so the dual is 2C − 4C².
    assert "Primal objective: 0.1875" in text
    assert "primal form by OSQP" in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["no such file"], "Cannot read"),
        (["--learner", "Forest"], "SVC"),
        (["--learner", "HardMarginSVC", "--C", "2"], "no --C"),
        (["--kernel", "linear", "--gamma", "2"], "no --gamma"),
        (["--kernel", "precomputed"], "label 0:i"),
        (["--gamma", "wide"], "scale"),
        (["--C", "-1"], "C"),
        (["--solver", "nope"], "OSQP"),
        (["--learner", "HardTubeSVR", "--kernel", "linear"], "epsilon"),
    ],
)
def test_an_error_is_one_line(arguments, cause, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main(arguments)
    output, error = capsys.readouterr()
    assert (exit_info.value.code, output, error.count("\n")) == (2, "", 1)
    assert cause in error
