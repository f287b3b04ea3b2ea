"""Fit large generated problems, each in a fresh process, and print time and peak memory.

python benchmarks/large.py [--quick]
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import convexlearn as cl

#: (title, model, rows). Each also runs on a tenth of its rows, to show how the costs grow.
CASES = [
    ("RBF SVC", cl.SVC(), 100_000),
    ("RBF LSSVC", cl.LSSVC(), 50_000),
    ("linear SVC", cl.SVC(kernel="linear"), 5_000_000),
    ("RBF SVC", cl.SVC(), 500_000),
]


def measure_model(model, rows):
    """Return the seconds and peak gigabytes, after a fit and after predicting up to 100,000 rows."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 20))
    y = X[:, 0] + X[:, 1] * X[:, 2] / 2 + 0.1 * rng.normal(size=rows) > 0
    model.fit(X[:2000], y[:2000])
    measurements = []
    for call in (lambda: model.fit(X, y), lambda: model.predict(X[:100_000])):
        start = time.perf_counter()
        call()
        measurements += [
            time.perf_counter() - start,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        ]
    return *measurements, len(model.support_), model.kkt_.relative_gap


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="leave out the largest kernel problem")
    cases = CASES[:-1] if parser.parse_args().quick else CASES
    print(
        "| Fit, 20 columns | Rows | Seconds | Peak GB | Support vectors | Gap | Predicting: seconds | Peak GB |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for title, model, max_rows in cases:
        for rows in (max_rows // 10, max_rows):
            with ProcessPoolExecutor(1) as pool:
                seconds, peak, predict_seconds, predict_peak, support, gap = pool.submit(
                    measure_model, model, rows
                ).result()
            cells = f"{seconds:.2f} | {peak:.2f} | {support:,} | {gap:.0e} | {predict_seconds:.2f} | {predict_peak:.2f}"
            print(f"| {title} | {rows:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
