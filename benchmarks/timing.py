"""Timing one call, with its peak memory."""

import ctypes
import multiprocessing
import re
import time
from pathlib import Path
from typing import Any, NamedTuple

from numba.core.event import install_recorder

_STATUS, _RESET = Path("/proc/self/status"), Path("/proc/self/clear_refs")
#: A call that takes more seconds than this is made once.
_SINGLE_CALL_SECONDS = 5


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    result: Any


def _read_megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", _STATUS.read_text())[1]) / 1024


def time_call(call, min_seconds=0.6):
    """Return the best time of several calls, and the peak resident memory that the first added.

    There are at least two, since the first may touch fresh pages, and more until `min_seconds` have passed.
    A call that compiles is not counted.
    """
    ctypes.CDLL(None).malloc_trim(0)  # or memory that earlier calls freed would hide the peak
    _RESET.write_text("5")
    before, times = _read_megabytes("VmRSS"), []
    while sum(times) < min_seconds or (len(times) == 1 and times[0] < _SINGLE_CALL_SECONDS):
        with install_recorder("numba:compile") as compilations:
            start = time.perf_counter()
            result = call()
            seconds = time.perf_counter() - start
        if compilations.buffer:
            return time_call(call, min_seconds)
        times.append(seconds)
        if len(times) == 1:
            peak = max(_read_megabytes("VmHWM") - before, 0)
    return Timing(min(times), peak, result)


def time_call_within(call, seconds):
    """Run `time_call` in a forked process. Return None if the call is clearly slower than `seconds`."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(time_call(call)))
    process.start()
    timing = (
        receiver.recv()
        if receiver.poll((2.2 if seconds < _SINGLE_CALL_SECONDS else 1.1) * seconds + 1.5)
        else None
    )
    process.kill()
    process.join()
    return timing


def find_fastest(calls):
    """Return the name and timing of the fastest of `calls`. The best time so far sets the timeout of the next."""
    (name, first), *others = calls.items()
    best = time_call(first)
    for other, call in others:
        timing = time_call_within(call, best.seconds)
        if timing is not None and timing.seconds < best.seconds:
            name, best = other, timing
    return name, best
