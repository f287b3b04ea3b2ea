"""The text of the progress bar."""

from types import SimpleNamespace

from convexlearn.estimators.progress import Progress


def test_bar_shows_an_integer_pair_count_and_the_largest_gap(capsys):
    with Progress(True, "SVC", 2, tol=1e-6) as progress:
        for gap in (0.5, 1e-9):
            progress.observer(1, 2.0, 1.0)
            progress.record_solution(SimpleNamespace(kkt=SimpleNamespace(relative_gap=gap, ok=gap < 1e-6)))
    last_line = capsys.readouterr().err.split("\r")[-1]
    assert " 2/2 " in last_line
    assert "gap 5.0e-01" in last_line
