"""The invalidation of Numba's disk cache, and Ctrl-C in and around compiled functions."""

import importlib
import inspect
import linecache
import pkgutil
import signal
import sys
import typing

import numba
import pytest
from numba.extending import is_jitted

import convexlearn as cl
from convexlearn.runtime.jit import jit

HEADER = "from convexlearn.runtime.jit import jit, jit_inner\n"
SOURCES = {
    "cached_constants": "OFFSET = 100\nTITLE = 'unused'\n",
    "cached_leaf": HEADER + "@jit_inner\ndef get_base():\n    return 1\n",
    "cached_middle": HEADER
    + "from cached_leaf import get_base\n@jit\ndef get_double():\n    return 2 * get_base()\n",
    "cached_root": HEADER
    + "import cached_middle\nfrom cached_constants import OFFSET\n"
    + "@jit\ndef get_total():\n    return OFFSET + cached_middle.get_double()\n",
}


@pytest.mark.parametrize(
    ("module", "old", "new", "expected", "is_cache_hit"),
    [
        ("cached_leaf", "return 1", "return 3", 106, False),
        ("cached_constants", "100", "200", 202, False),
        ("cached_constants", "unused", "edited", 102, True),
    ],
)
def test_cache_is_invalidated_by_dependencies_only(
    tmp_path, monkeypatch, module, old, new, expected, is_cache_hit
):
    def import_and_call(sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        linecache.clearcache()
        function = importlib.import_module("cached_root").get_total
        total = function()
        for name in sources:
            del sys.modules[name]
        return total, bool(function.stats.cache_hits)

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert import_and_call(SOURCES) == (102, False)
    assert import_and_call(SOURCES | {module: SOURCES[module].replace(old, new)}) == (expected, is_cache_hit)


def test_no_compiled_function_returns_an_array_in_a_tuple():
    modules = [
        importlib.import_module(info.name) for info in pkgutil.walk_packages(cl.__path__, "convexlearn.")
    ]
    functions = {function for module in modules for _, function in inspect.getmembers(module, is_jitted)}
    return_types = [typing.get_type_hints(function.py_func)["return"] for function in functions]
    tuple_types = [hint for hint in return_types if typing.get_origin(hint) is tuple]
    assert tuple_types
    assert [hint for hint in tuple_types if not set(typing.get_args(hint)) <= {bool, int, float}] == []


def test_sigint_inside_an_llvm_callback_is_not_discarded(tmp_path, monkeypatch, request):
    def send_signal_in_callback(frame, event, _):
        if event == "call" and frame.f_code.co_name == "_raw_object_cache_notify":
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    original_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, original_handler))
    jit(lambda: 0)()  # Numba compiles its own runtime at the first call, outside any compile event.
    increment = jit(lambda x: x + 1)
    sys.setprofile(send_signal_in_callback)
    try:
        with pytest.raises(KeyboardInterrupt):
            increment(1)
    finally:
        sys.setprofile(None)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert increment(1) == 2
