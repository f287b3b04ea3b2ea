"""The text, HTML and data frame of a `KKTReport`."""

import math
from dataclasses import replace

import numpy as np
import pytest

from convexlearn.certificates.report import KKTReport, RowViolation

PASSING = KKTReport(48.87612346, 48.87611759, 1.2e-7, 0.0, 1e-12, 0.0, 3e-9, 1e-6, problem="soft margin")
FAILING = replace(
    PASSING,
    relative_gap=0.02123,
    complementarity=0.004,
    worst_rows=(RowViolation(17, "complementarity", 0.004, "<margin>"),),
)


def format_lines(report):
    return [" ".join(line.split()) for line in str(report).splitlines()]


def test_a_pass_shows_the_problem_both_objectives_and_five_checks():
    output_lines = format_lines(PASSING)
    assert output_lines[0].startswith("Certified optimal")
    assert output_lines[1:4] == [
        "Problem: soft margin",
        "Primal objective: 48.8761235",
        "Dual objective: 48.8761176",
    ]
    assert output_lines[7].startswith("relative gap 1.2e-07 pass")
    assert str(PASSING).count(" pass ") == 5
    assert repr(PASSING) == str(PASSING)


def test_a_pass_does_not_print_its_rounding_errors_as_worst_rows():
    assert "Worst rows" not in str(replace(PASSING, worst_rows=(RowViolation(3, "complementarity", 1e-16),)))


def test_a_failure_names_conditions_and_rows():
    assert format_lines(FAILING)[0] == "NOT CERTIFIED at tol=1e-06. Violated: relative gap, complementarity."
    assert str(FAILING).count("FAIL") == 2
    assert format_lines(FAILING)[-1] == "17 complementarity 4.0e-03 <margin>"


@pytest.mark.parametrize(("gap", "tol"), [(0.02123, "0.022"), (np.float64(0.1), "0.1"), (9.91e-6, "1e-05")])
def test_the_suggested_tolerance_is_rounded_up(gap, tol):
    assert f"It would pass at tol={tol}." in format_lines(replace(PASSING, relative_gap=gap))


def test_several_classes_name_the_worst_pair():
    report = KKTReport.combine({("a", "b"): PASSING, (np.str_("a"), np.int64(3)): FAILING, ("b", 3): PASSING})
    assert "2 of 3 pairs pass. The worst is a vs 3." in str(report)


def test_an_unverifiable_report_gives_its_reason_and_no_numbers():
    report = KKTReport.from_unverifiable("it is not solved", 1e-6, "an LP")
    assert format_lines(report) == ["NOT VERIFIED: it is not solved", "Problem: an LP"]
    assert "it is not solved" in report._repr_html_()


def test_objectives_that_are_not_finite():
    output_lines = format_lines(
        replace(PASSING, primal_objective=math.inf, dual_objective=math.nan, relative_gap=math.nan)
    )
    assert output_lines[2:4] == [
        "Primal objective: +inf (no finite bound)",
        "Dual objective: – (not available)",
    ]
    assert output_lines[-1].startswith("No tolerance would pass")


def test_html_and_frame():
    assert "&lt;margin&gt;" in FAILING._repr_html_()
    frame = FAILING.to_frame().set_index("quantity")
    assert frame.loc["primal_objective", "value"] == 48.87612346
    assert list(frame["ok"])[2:] == [False, True, True, True, False]
