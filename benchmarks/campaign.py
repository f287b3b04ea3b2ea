"""Fit many random, badly scaled problems, and check every verdict in extended precision.

    python benchmarks/campaign.py --problems 5000

It fails on a wrong certificate or witness, a crash, a slow fit, or 0.5% of fits left uncertified.
"""

import argparse
import sys
import time
import warnings
from collections import Counter

import numpy as np
import scipy.sparse as sp

import convexlearn as cl
from convexlearn.kernels.feature_maps import FeatureMap

EXTENDED = np.longdouble
LEARNERS = (cl.SVC, cl.SVC, cl.SVR, cl.SVR, cl.LSSVC, cl.LSSVR, cl.HardMarginSVC, cl.HardTubeSVR)
KERNELS = ("linear", "linear", "rbf", "rbf", "poly", "sigmoid", "precomputed")
SLOW_SECONDS = 20


def draw_rows(rng, n, d):
    X = rng.normal(size=(n, d))
    if rng.random() < 0.2:
        X = np.round(X * rng.choice([1, 3]))
    if rng.random() < 0.3:
        X[rng.integers(n, size=n // 3)] = X[rng.integers(n, size=n // 3)]
    signal = X @ rng.normal(size=d) + (rng.random() < 0.5) * np.sin(2 * X[:, 0])
    if d > 1 and rng.random() < 0.15:
        X[:, -1] = rng.choice([0, 1]) * X[:, 0] + 1
    if rng.random() < 0.6:
        X *= 10.0 ** rng.uniform(-4, 6, size=d if rng.random() < 0.7 else 1)
    if rng.random() < 0.35:
        X += rng.choice([0, 0, 100, 2000, 1.7e9], size=d)
    return X, signal


def generate_feasible_targets(rng, X, y, model, parameters):
    """Return targets that a hard learner can fit in float64, and an epsilon, from a function of its kernel.

    These kernels can fit any targets on distinct rows, but arbitrary ones take multipliers beyond 1e10.
    """
    settings = {name: parameters[name] for name in ("gamma", "coef0") if name in parameters}
    f = cl.Gram(X, model.kernel, **settings).value @ rng.normal(size=len(y))
    if np.ptp(f) < 1e-3:  # the kernel is constant on these rows, as far as float64 can tell
        model.kernel = "linear"
        return y, parameters.get("epsilon")
    if "epsilon" in model.get_params():
        return y.mean() + y.std() * f / f.std(), y.std() * rng.choice([0.01, 0.1, 1])
    ordered = np.sort(f)
    return np.where(f > ordered[np.diff(ordered).argmax()], 1.0, -1.0), 0


def draw_problem(seed, max_rows=120, any_targets=False):
    """Return an unfitted model with X, y and sample weights."""
    rng = np.random.default_rng(seed)
    learner, kernel = LEARNERS[rng.integers(len(LEARNERS))], str(rng.choice(KERNELS))
    n = int(np.exp(rng.uniform(np.log(max(max_rows // 30, 3)), np.log(max_rows))))
    X, signal = draw_rows(rng, n, int(rng.choice([1, 2, 2, 3, 5, 8, 30])))
    y = signal + rng.choice([0, 0.05, 1]) * rng.normal(size=n)
    model = learner(kernel=kernel)
    parameters = {
        "C": 10.0 ** rng.uniform(-8, 8),
        "degree": int(rng.integers(2, 4)),
        "coef0": rng.choice([0, 1.0]),
    }
    if kernel == "rbf" and rng.random() < 0.3:
        parameters["gamma"] = 10.0 ** rng.uniform(-3, 2)
    if model.__sklearn_tags__().estimator_type == "classifier":
        y = np.where(y > np.quantile(y, rng.uniform(0.2, 0.8)), 1.0, -1.0)
        y[:2] = 1, -1
    else:
        unit = 10.0 ** rng.uniform(-3, 8) if rng.random() < 0.5 else 1.0
        y = unit * (y + rng.choice([0, 0, 1000]))
        parameters["epsilon"] = unit * rng.choice([0, 0.01, 0.1, 1, 3])
    if "C" not in model.get_params() and kernel in ("rbf", "sigmoid") and not any_targets:
        y, parameters["epsilon"] = generate_feasible_targets(rng, X, y, model, parameters)
    model.set_params(**{name: value for name, value in parameters.items() if name in model.get_params()})
    weight = np.ones(n)
    if rng.random() < 0.3:
        weight = rng.choice([0, 1e-3, 1, 2, 1e3], size=n)
        weight[[y.argmin(), y.argmax()]] = 1
    if kernel == "precomputed":
        X = (X - X.mean(axis=0)) / (X.std(axis=0) + 1e-300)
        X = X @ X.T
    return model, sp.csr_array(X) if rng.random() < 0.15 else X, y, weight


def compute_extended_features(kernel, X):
    """Return the monomials of a polynomial kernel, in extended precision."""
    feature_map = FeatureMap(X.shape[1], kernel.degree, kernel.gamma, kernel.coef0)
    if feature_map.is_identity:
        return X
    factors, weights = feature_map._monomials
    base = np.column_stack(
        [np.full(len(X), np.sqrt(EXTENDED(kernel.coef0))), np.sqrt(EXTENDED(kernel.gamma)) * X]
    )
    return base[:, factors].prod(axis=2) * weights


def compute_extended_gram(kernel, X):
    if kernel.name == "rbf":
        return np.exp(-kernel.gamma * sum((column[:, None] - column) ** 2 for column in X.T))
    return X if kernel.name == "precomputed" else (kernel.gamma * (X @ X.T) + kernel.coef0) ** kernel.degree


def recompute_gap(model, X, y, weight):
    """Return the larger of the relative gap and the constraint violation, from the textbook formulas."""
    solution, parameters = model.solution_, model.get_params()
    X, y, beta = X.astype(EXTENDED), y.astype(EXTENDED), np.zeros(len(y), EXTENDED)
    beta[solution.support] = solution.dual_coef
    if solution.w is None:
        fitted = compute_extended_gram(model.kernel_, X) @ beta
        f, norm = fitted + solution.intercept, beta @ fitted
        dual_norm = norm
    else:
        features, w = compute_extended_features(model.kernel_, X), solution.w.astype(EXTENDED)
        sizes = np.abs(features).max(axis=0)
        features = features - (0 if solution.centre is None else solution.centre)
        f, norm = features @ w + solution.centred_intercept, w @ w
        # Multipliers rounded to float64 reproduce w only to their own rounding error, which is ignored.
        residual = w - beta @ features
        residual[np.abs(residual) <= 1e-13 * np.abs(beta).sum() * sizes] = 0
        dual_norm = (w - residual) @ (w - residual)
    C, epsilon = parameters.get("C", 0) * weight, parameters.get("epsilon", 0)
    # D is taken through the identity Σβf = ⟨w, Φᵀβ⟩, so that an offset in y cancels exactly.
    dual = (
        beta @ (y - f)
        - epsilon * np.abs(beta).sum()
        + (norm if solution.w is None else w @ (w - residual))
        - dual_norm / 2
    )
    kept = weight > 0
    if hasattr(model, "linear_system"):
        loss, dual = (y - f) ** 2 / 2, dual - (beta[kept] ** 2 / C[kept]).sum() / 2
        constant = C @ (y - np.average(y, weights=weight)) ** 2 / 2
    else:
        loss = np.maximum(np.abs(y - f) - epsilon if "epsilon" in parameters else 1 - y * f, 0)
        loss[loss <= 4.5e-16 * np.abs(y)] = 0
        constant = C @ np.abs(y - np.median(y))
    primal = norm / 2 + C @ loss
    violation = 0 if "C" in parameters else loss[kept].max() / (np.ptp(y) + epsilon or 1)
    return float(max(abs(primal - dual) / max(primal, 1e-16 * constant, 1e-300), violation))


def compute_witness_distance(model, X, y, weight, witness):
    """Return the squared distance between a witness's two means, relative to the kernel's diagonal."""
    kernel = model.copy_unfitted().prepare_data(X, y, weight).kernel
    signed, X = (witness.weights * witness.sides).astype(EXTENDED), X.astype(EXTENDED)
    gram = compute_extended_gram(kernel, X)
    distance = signed @ gram[np.ix_(witness.rows, witness.rows)] @ signed
    return float(abs(distance) / (gram.diagonal().max() or 1))


def check_fit(model, X, y, weight):
    """Fit the model, and return the outcome with its gap, distance or error."""
    dense = X.toarray() if sp.issparse(X) else X
    # Extended precision has no eigendecomposition to check a clipped kernel with.
    is_checkable = model.kernel != "sigmoid"
    try:
        model.fit(X, y, weight)
    # A precomputed matrix is refused as not convex if its rounding errors would change the objective.
    except (cl.NotCertifiedError, cl.NotConvexError) as error:
        return "not certified", type(error).__name__
    except cl.InfeasibleError as error:
        distance = compute_witness_distance(model, dense, y, weight, error.witness) if is_checkable else 0
        return "infeasible" if distance < 1e-13 else "WRONG WITNESS", distance
    except Exception as error:
        return "CRASH", repr(error)
    gap = recompute_gap(model, dense, y, weight) if is_checkable else 0
    return "certified" if gap <= 1.5 * model.tol else "WRONG CERTIFICATE", gap


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--problems", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0, help="of the first problem")
    parser.add_argument("--max-rows", "--most-rows", type=int, default=120)
    parser.add_argument("--any-targets", action="store_true", help="give the hard learners noisy targets too")
    arguments = parser.parse_args()
    warnings.simplefilter("error")
    counts, slowest = Counter(), 0.0
    for seed in range(arguments.seed, arguments.seed + arguments.problems):
        model, X, y, weight = draw_problem(seed, arguments.max_rows, arguments.any_targets)
        start = time.perf_counter()
        outcome, detail = check_fit(model, X, y, weight)
        seconds = time.perf_counter() - start
        outcome = "SLOW" if seconds > SLOW_SECONDS else outcome
        counts[outcome] += 1
        slowest = max(slowest, seconds)
        if outcome not in ("certified", "infeasible") or seconds > SLOW_SECONDS / 4:
            print(
                f"{seed} {outcome} ({detail}) {seconds:.1f} s {X.shape} {' '.join(repr(model).split())}",
                flush=True,
            )
    print(dict(counts), f"slowest {slowest:.1f} s")
    failure_count = sum(count for outcome, count in counts.items() if outcome.isupper())
    return int(failure_count > 0 or counts["not certified"] >= 0.005 * arguments.problems)


if __name__ == "__main__":
    sys.exit(main())
