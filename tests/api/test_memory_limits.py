"""Under an address space limit, oversized jobs raise before they allocate, and fits and predictions succeed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces RLIMIT_AS."),
]

#: A hundredth of the Gram matrix of 20,000 rows.
MAX_PEAK_BYTES = 32e6
DENSE_DUAL_ERROR = "120.1 GB", 'solver="auto"'
DENSE_GRAM_ERROR = "6.4 GB", "cl.solve"
GRAM_FACTOR_ERROR = "14.4 GB", "Nystroem"
EIGENDECOMPOSITION_ERROR = "19.2 GB", 'kernel="rbf"'
FEATURE_MAP_ERROR = "2,802,350,040 features", "lower degree"  # C(204, 5)
#: For each job, the size and the remedy in its error message.
EXPECTED_ERRORS = {
    "general solver": DENSE_DUAL_ERROR,
    "general solver on the primal": GRAM_FACTOR_ERROR,
    "general solver in solve": ("120.1 GB", 'by name. Use solver="auto"'),
    "primal": GRAM_FACTOR_ERROR,
    "Gram.value": DENSE_GRAM_ERROR,
    "linear system": DENSE_GRAM_ERROR,
    "interior point": ("16.0 GB", "fewer rows"),
    "factorization": ("6.4 GB", 'fewer rows, or solver="auto"'),
    "sigmoid": EIGENDECOMPOSITION_ERROR,
    "sigmoid within its row limit": ("1.7 GB", 'kernel="rbf"'),
    "sigmoid in compare": EIGENDECOMPOSITION_ERROR,
    "sigmoid in primal": EIGENDECOMPOSITION_ERROR,
    "sigmoid Gram.value": EIGENDECOMPOSITION_ERROR,
    "robust RBF": GRAM_FACTOR_ERROR,
    "polynomial map": FEATURE_MAP_ERROR,
    "polynomial names": FEATURE_MAP_ERROR,
    "shatters": ("3,000 points", "vc_dimension"),
    "Mercer": ("6,000 rows", "sample"),
}


@pytest.fixture(scope="module")
def outcomes():
    script = Path(__file__).with_name("memory_limit_jobs.py")
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=200)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.parametrize("job", EXPECTED_ERRORS)
def test_error_precedes_allocation_and_names_size_and_remedy(outcomes, job):
    outcome, (size, remedy) = outcomes[job], EXPECTED_ERRORS[job]
    assert outcome["error"] == "TooLargeError"
    assert size in outcome["message"]
    assert remedy in outcome["message"]
    assert outcome["peak"] < MAX_PEAK_BYTES


def test_compare_reports_each_error_as_a_row(outcomes):
    reasons = outcomes["compare"]["result"]
    assert len(reasons) == 4
    assert all(" GB" in reason and "fewer rows" in reason for reason in reasons)


def test_rbf_fit_does_not_allocate_the_gram_matrix(outcomes):
    certified, _ = outcomes["fit"]["result"]
    assert certified
    assert outcomes["fit"]["peak"] < 400e6


def test_prediction_does_not_allocate_the_kernel_matrix(outcomes):
    _, support_vector_count = outcomes["fit"]["result"]
    assert 8 * 200_000 * support_vector_count > 100 * MAX_PEAK_BYTES
    assert outcomes["predict"]["result"] > 0.9
    assert outcomes["predict"]["peak"] < MAX_PEAK_BYTES
