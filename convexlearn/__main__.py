"""`python -m convexlearn`: fit a learner, and print its problems, a solver comparison and its certificate."""

import argparse
import inspect
import io
import os
import sys
import textwrap
from collections.abc import Sequence
from typing import Any, NoReturn, cast

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.preprocessing import scale

import convexlearn as cl
from convexlearn.estimators.base import BaseConvexEstimator
from convexlearn.libsvm_file import KERNEL_FORMAT, Dataset, read_libsvm

LINE_WIDTH = 100
#: CVXPY's solvers form the whole Gram matrix, so the comparison uses a sample of at most this many rows.
MAX_SAMPLE_SIZE = 600
#: The limit for a cone program, which also needs a dense factor of that matrix.
MAX_CONIC_SAMPLE_SIZE = 120
SOLVER_TIMEOUT_SECONDS = 3.0
NOTATION = "Each row of Φ holds one example's features, K = ΦΦᵀ, and ∘ multiplies entry by entry."
PARAMETERS = ("kernel", "C", "gamma", "solver", "form")
#: The exported estimators, without the abstract base classes for user-defined problems.
LEARNERS = {
    name: member
    for name in cl.__all__
    if inspect.isclass(member := getattr(cl, name))
    and issubclass(member, BaseConvexEstimator)
    and not hasattr(member, "dual_problem")
}


class _OneLineErrorParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"convexlearn: {' '.join(message.split())}\n")


def _parse_gamma(text: str) -> float | str:
    try:
        return text if text in ("scale", "auto") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number, scale or auto, got {text!r}") from None


def _build_parser() -> _OneLineErrorParser:
    parser = _OneLineErrorParser(
        prog="python -m convexlearn",
        description="Fit a learner. Print its primal and dual, a comparison of solvers, and the KKT report.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("file", nargs="?", help="data in LIBSVM format (default: breast cancer, or diabetes for regression)")
    add(
        "--learner",
        default="SVC",
        choices=LEARNERS,
        metavar="NAME",
        help=f"{', '.join(LEARNERS)} (default: SVC)",
    )
    add(
        "--kernel",
        choices=("linear", "poly", "rbf", "sigmoid", "precomputed"),
        help="the kernel (default: rbf, or precomputed for a LIBSVM kernel file)",
    )
    add("--C", type=float, help="the inverse regularization strength (default: 1)")
    add("--gamma", type=_parse_gamma, help="the kernel coefficient: a number, scale (default) or auto")
    add("--solver", help="auto (default), or an installed CVXPY solver such as OSQP, CLARABEL or SCS")
    add("--form", choices=("auto", "primal", "dual"), help="which problem to solve (default: auto)")
    return parser


def _build_model(arguments: argparse.Namespace, is_kernel_file: bool) -> Any:
    model = LEARNERS[arguments.learner]()
    params = {name: value for name in PARAMETERS if (value := getattr(arguments, name)) is not None}
    for name in params:
        if name not in model.get_params():
            raise ValueError(f"{arguments.learner} has no --{name}. Omit it, or choose another --learner.")
    if is_kernel_file:
        if "kernel" not in model.get_params() or params.setdefault("kernel", "precomputed") != "precomputed":
            raise ValueError(
                f"{arguments.file!r} is a precomputed kernel file: column 0 is the row number. Omit --kernel and "
                "use a kernel learner such as SVC. If column 0 is a feature, number the columns from 1."
            )
    elif arguments.kernel == "precomputed":
        raise ValueError(f"--kernel precomputed requires a symmetric kernel file: {KERNEL_FORMAT}.")
    if "gamma" in params and params.get("kernel") in ("linear", "precomputed"):
        raise ValueError(f"The {params['kernel']} kernel has no --gamma. Omit it.")
    return model.set_params(**params)


def _load_dataset(arguments: argparse.Namespace) -> tuple[str, Dataset]:
    """Return a description of the data and the data."""
    if arguments.file is not None:
        return arguments.file, read_libsvm(arguments.file)
    if is_regressor(LEARNERS[arguments.learner]()):
        X, y = load_diabetes(return_X_y=True)
        return "scikit-learn's diabetes data, standardized", Dataset(scale(X), scale(y))
    X, y = load_breast_cancer(return_X_y=True)
    return "scikit-learn's breast cancer data, standardized", Dataset(scale(X), y)


def _sample_rows(model: Any, y: Any) -> tuple[Any, str]:
    """Return the row indices of one small subproblem, and its description, which is empty for all rows."""
    groups, descriptions = [np.arange(len(y))], []
    if is_classifier(model):
        groups = [np.flatnonzero(y == label) for label in model.classes_[:2]]
        if len(model.classes_) > 2:
            descriptions.append("classes {:g} and {:g}".format(*model.classes_[:2]))
    max_size = MAX_CONIC_SAMPLE_SIZE if isinstance(model, cl.RobustSVC) else MAX_SAMPLE_SIZE
    fraction = max_size / sum(map(len, groups))
    if fraction < 1:
        rng = np.random.default_rng(0)
        groups = [rng.choice(rows, max(round(fraction * len(rows)), 1), replace=False) for rows in groups]
        descriptions.insert(0, f"{sum(map(len, groups))} random rows")
    return np.sort(np.concatenate(groups)), " of ".join(descriptions)


def _print_wrapped(text: object) -> None:
    for line in str(text).split("\n"):
        indent = " " * (len(line) - len(line.lstrip()) + 4)
        print(textwrap.fill(line, LINE_WIDTH, subsequent_indent=indent, break_on_hyphens=False), flush=True)


def _print_heading(heading: str) -> None:
    _print_wrapped(f"\n{heading}\n{'=' * min(len(heading), LINE_WIDTH)}")


def _print_problem(heading: str, build_problem: Any, X: Any, y: Any) -> None:
    _print_heading(heading)
    try:
        _print_wrapped(cl.show(build_problem(X, y)))
    except ValueError as error:
        _print_wrapped(error)


def _print_report(model: Any, source: str, dataset: Dataset) -> None:
    X, y, is_kernel = dataset
    params = model.get_params()
    summary = ", ".join(f"{key}={params[key]}" for key in ("kernel", "C", "nu", "epsilon") if key in params)
    _print_wrapped(
        f"{type(model).__name__}({summary}) on {source}: {X.shape[0]:,} rows, {X.shape[1]:,} columns."
    )
    rows, sample_description = _sample_rows(model, y)
    if sample_description:
        _print_wrapped(f"Parts 1 to 3 use {sample_description}. Part 4 is the fit on all the data.")
    X, y = X[np.ix_(rows, rows)] if is_kernel else X[rows], y[rows]
    _print_wrapped(NOTATION)
    _print_problem("1. The primal problem: the model to find", model.primal, X, y)
    _print_problem("2. The dual problem: a lower bound on the primal objective", model.dual, X, y)
    _print_heading("3. Both problems under each solver: the objectives should agree")
    _print_wrapped(cl.compare(model, X, y, max_time=SOLVER_TIMEOUT_SECONDS))
    _print_heading("4. The KKT report: the proof that the fitted model is optimal")
    support = f", with {len(model.support_):,} support vectors" if hasattr(model, "support_") else ""
    _print_wrapped(f"Solved in the {model.form_} form by {model.solver_}{support}.")
    _print_wrapped(model.kkt_)


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command. Invalid input prints one line to stderr and exits with status 2."""
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    parser = _build_parser()
    arguments = parser.parse_args(argv)
    try:
        source, dataset = _load_dataset(arguments)
        model = _build_model(arguments, dataset.is_kernel).fit(dataset.X, dataset.y)
    except (ValueError, cl.NotCertifiedError, MemoryError) as error:
        parser.error(str(error) or "There is not enough memory for this data.")
    _print_report(model, source, dataset)


if __name__ == "__main__":
    try:
        main()
    except BrokenPipeError:  # The consumer, such as `head`, closed the pipe.
        os._exit(1)
