"""Time convexlearn beside its peers, and print the ratios as Markdown.

    python benchmarks/run.py [--data DIRECTORY] [--plot FILE] [SUITE ...]

Without DIRECTORY only generated data are used. Peers that are not installed are left out. It needs Linux.
"""

import argparse
import math
import statistics
import tempfile
import warnings
from functools import partial

import against_cvxpy
import against_peers
from data import load_dataset
from sklearn.exceptions import ConvergenceWarning
from timing import time_call

import convexlearn as cl

#: Each suite's title, and the geometric mean and worst case that it aims at.
SUITES = {
    against_peers.benchmark_kernel_fit: ("Kernel `SVC` and `SVR` fit", 4, 1.5),
    against_peers.benchmark_predict: ("Prediction in batches", 3, 1.5),
    against_peers.benchmark_linear_fit: ("Linear `SVC` and `SVR`, dense", 5, 1.5),
    against_peers.benchmark_text_fit: ("Linear `SVC`, sparse text", 1, 0.5),
    against_peers.benchmark_least_squares_svm: ("`LSSVR` and `LSSVC`", 3, 1.5),
    against_peers.benchmark_smooth_fit: ("`LogisticRegression` and `LinearRegression`", 2, 1),
    against_peers.benchmark_small_fit: ("Kernel fit, 500 to 3,000 rows", 2, 1),
    against_peers.benchmark_iris_fit: ("A fit on iris", None, 0.2),
    against_peers.benchmark_one_row: ("Predicting one row", None, 1),
    against_peers.benchmark_search: ("Tuning C and gamma", 10, 5),
    against_cvxpy.benchmark_named_solver: ("A named CVXPY solver", None, 0.8),
    against_peers.benchmark_other_kernels: ("Other kernels and learners", None, None),
    against_cvxpy.benchmark_modified: ("Penalties, constraints and `RobustSVC`", None, None),
    against_cvxpy.benchmark_tools: ("`cl.solve` and `check_kkt`", None, None),
}


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def run_suite(suite, data_directory):
    """Print a suite's rows, and return its ratios."""
    print(f"\n### {SUITES[suite][0]}\n")
    print_row("Task", "Peer", "Ratio", "Our seconds", "Our gap", "Their gap", "Our MB", "Their MB")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for row in suite(data_directory):
        ratios.append(row.peer_timing.seconds / row.own_timing.seconds)
        gaps = ("–" if math.isnan(gap) else f"{abs(gap):.0e}" for gap in (row.own_gap, row.peer_gap))
        memory = (f"{side.megabytes:,.0f}" for side in (row.own_timing, row.peer_timing))
        print_row(row.task, row.peer, f"{ratios[-1]:.2f}×", f"{row.own_timing.seconds:.2g}", *gaps, *memory)
    return ratios


def plot_growth(file):
    import matplotlib.pyplot as plt

    sizes, (figure, ax) = [1000, 2000, 4000, 8000, 16000, 32000], plt.subplots(figsize=(6, 3.8))
    peers = {
        name: partial(model, cache_size=2000) for name, model in against_peers.get_kernel_peers("SVC").items()
    }
    for (name, model), color in zip(({"convexlearn": cl.SVC} | peers).items(), cl.plot.COLOURS, strict=False):
        seconds = [
            time_call(partial(model().fit, *load_dataset("blobs", rows=rows)), 0.3).seconds for rows in sizes
        ]
        ax.loglog(sizes, seconds, "o-", color=color, label=name)
    ax.set(xlabel="rows", ylabel="seconds to fit", title="RBF SVC on generated data with 20 columns, C = 1")
    ax.legend()
    figure.savefig(file, dpi=110, bbox_inches="tight")


def main():
    names = {suite.__name__.removeprefix("benchmark_"): suite for suite in SUITES}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(names)}, start_up")
    parser.add_argument("--data", metavar="DIRECTORY", help="a directory of real data sets, as .npz files")
    parser.add_argument("--plot", metavar="FILE", help="also draw time against rows")
    arguments = parser.parse_args()
    selected = arguments.suites or [*names, "start_up"]
    if unknown := set(selected) - {*names, "start_up"}:
        parser.error(f"unknown suite: {', '.join(sorted(unknown))}")
    # The peers run at their defaults, which often stop before convergence. Their gaps show it.
    warnings.simplefilter("ignore", ConvergenceWarning)
    results = {suite: run_suite(suite, arguments.data) for name, suite in names.items() if name in selected}
    print("\n### Summary\n")
    print_row("Work", "Geometric mean", "Aim", "Worst case", "Aim")
    print("|---|--:|--:|--:|--:|")
    for suite, ratios in results.items():
        title, *targets = SUITES[suite]
        mean_target, worst_target = (f"{target}×" if target else "" for target in targets)
        print_row(
            title,
            f"{statistics.geometric_mean(ratios):.2f}×",
            mean_target,
            f"{min(ratios):.2f}×",
            worst_target,
        )
    if "start_up" in selected:
        with tempfile.TemporaryDirectory() as cache:
            startup_seconds = against_cvxpy.measure_startup(cache)
        print(
            "\nStart-up: "
            + ", ".join(f"{name} {seconds:.2f} s" for name, seconds in startup_seconds.items())
            + "."
        )
    if arguments.plot:
        plot_growth(arguments.plot)


if __name__ == "__main__":
    main()
