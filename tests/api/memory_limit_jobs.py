"""Script for test_memory_limits.py: run each job under an address space limit, and print the outcomes as JSON."""

import json
import resource
import tracemalloc

import cvxpy as cp
import numpy as np
import psutil

import convexlearn as cl

#: The Gram matrix of `ROW_COUNT` rows is 3.2 GB, or 1.6 GB in float32.
FREE_BYTES, ROW_COUNT = 1_000_000_000, 20_000

rng = np.random.default_rng(0)
X = rng.normal(size=(ROW_COUNT, 10))
y = np.where(X[:, 0] * X[:, 1] + 0.1 * rng.normal(size=ROW_COUNT) > 0, 1, -1)
X_wide, X_test = rng.normal(size=(3000, 200)), rng.normal(size=(200_000, 10))
svm = cl.SVC()


def solve_custom_dual(solver):
    alpha = cp.Variable(ROW_COUNT)
    objective = cp.sum(alpha) - cp.quad_form(cp.multiply(y, alpha), cl.Gram(X)) / 2
    return cl.solve(cp.Problem(cp.Maximize(objective), [alpha >= 0, alpha <= 1]), solver)


JOBS = {
    "general solver": lambda: cl.SVC(solver="OSQP").fit(X, y),
    "general solver on the primal": lambda: cl.SVC(solver="CLARABEL", form="primal").fit(X, y),
    "general solver in solve": lambda: solve_custom_dual("SCS"),
    "compare": lambda: cl.compare(cl.SVC(), X, y, solvers=["OSQP", "CLARABEL"])["reason"],
    "primal": lambda: cl.SVC().primal(X, y).solve("CLARABEL"),
    "Gram.value": lambda: cl.Gram(X).value,
    "linear system": lambda: cl.LSSVR().linear_system(X, y),
    "interior point": lambda: cl.SVC(solver="interior_point").fit(X, y),
    "factorization": lambda: cl.LSSVR(solver="factorisation").fit(X, y),
    "sigmoid": lambda: cl.SVC(kernel="sigmoid").fit(X, y),
    "sigmoid within its row limit": lambda: cl.SVC(kernel="sigmoid").fit(X[:6000], y[:6000]),
    "sigmoid in compare": lambda: cl.compare(cl.SVC(kernel="sigmoid"), X, y),
    "sigmoid in primal": lambda: cl.SVC(kernel="sigmoid").primal(X, y),
    "sigmoid Gram.value": lambda: cl.Gram(X, "sigmoid").value,
    "robust RBF": lambda: cl.RobustSVC().fit(X, y),
    "polynomial map": lambda: cl.PolynomialMap(degree=5).fit_transform(X_wide),
    "polynomial names": lambda: cl.PolynomialMap(degree=5).fit(X_wide).get_feature_names_out(),
    "shatters": lambda: cl.theory.shatters(X_wide, kernel="poly", coef0=1),
    "Mercer": lambda: cl.mercer_check(X),
    "fit": lambda: [svm.fit(X, y).kkt_.ok, len(svm.support_)],
    "predict": lambda: float(np.mean(svm.predict(X_test) == np.sign(X_test[:, 0] * X_test[:, 1]))),
}


def run_job(job):
    tracemalloc.start()
    try:
        outcome = {"result": job()}
    except MemoryError as error:
        outcome = {"error": type(error).__name__, "message": str(error)}
    outcome["peak"] = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return outcome


if __name__ == "__main__":
    # Threads and compiled code reserve address space, so they start before the limit is computed.
    cl.SVC().fit(X[:3000], y[:3000]).predict(X)
    limit = psutil.Process().memory_info().vms + FREE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    print(json.dumps({name: run_job(job) for name, job in JOBS.items()}, default=repr))
