"""Why compiled functions must not return an array inside a tuple."""

import gc
import sys

import numba
import numpy as np
import pytest


def call_with_interrupt(function):
    """Raise `KeyboardInterrupt`, as a signal handler would, when `function` calls into Numba's Python code."""

    def raise_in_numba(frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("numba."):
            raise KeyboardInterrupt

    gc.disable()  # A finalizer would discard the exception.
    sys.setprofile(raise_in_numba)
    try:
        function()
    finally:
        sys.setprofile(None)
        gc.enable()


@pytest.mark.parametrize(
    ("function", "expected_error"),
    [(lambda: np.empty(1), KeyboardInterrupt), (lambda: (np.empty(1), 1.0), SystemError)],
    ids=["array", "array in tuple"],
)
def test_interrupt_while_returning_an_array(function, expected_error):
    compiled = numba.njit(function)
    compiled()
    with pytest.raises(expected_error):
        call_with_interrupt(compiled)
