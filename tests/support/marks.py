"""Marks for further cases of an expensive test, so that the default run has at least one case of it."""

import pytest


def mark_slow(*cases):
    """Return parameter sets that run only with INFANTSIM_TEST_SLOW=1. A tuple holds several parameters."""
    return [
        pytest.param(*(case if isinstance(case, tuple) else [case]), marks=pytest.mark.slow) for case in cases
    ]
