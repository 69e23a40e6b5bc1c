"""Shared Hypothesis strategies, and settings with deterministic examples and no deadline."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

deterministic_settings = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

integers = st.integers(-(2**63), 2**63 - 1)
floats = st.floats(allow_nan=False, allow_infinity=False)
scalars = st.none() | st.booleans() | integers | floats | st.text()
json_values = st.recursive(scalars, lambda items: st.lists(items) | st.dictionaries(st.text(), items), max_leaves=8)
