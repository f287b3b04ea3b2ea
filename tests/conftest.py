"""Settings shared by every test."""

import pytest
from hypothesis import HealthCheck, settings

# The same examples on every run, and no result that depends on the machine's speed.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("clarabel_comparison", "reference_problems", "textbook")
