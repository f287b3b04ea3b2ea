"""The Numba decorators of every compiled function.

A function that Python calls must not return an array inside a tuple, because Numba turns a Ctrl-C during such a
call into a `SystemError`. It fills output arguments instead.
"""

import hashlib
import inspect
import json
import linecache
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from numbers import Number
from typing import Any

from numba import njit
from numba.core.event import Event, Listener, register
from numba.extending import register_jitable

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
VECTORIZED_OPTIONS = _OPTIONS | {"fastmath": {"contract", "reassoc", "nsz", "nnan", "ninf"}}

#: For each module that has compiled code, a hash of its source and of its dependencies.
_module_hashes: dict[str, str] = {}


def _hash_strings(strings: list[str]) -> str:
    return hashlib.sha256("\0".join(strings).encode()).hexdigest()[:12]


def _is_constant(value: object) -> bool:
    return all(map(_is_constant, value)) if isinstance(value, tuple) else isinstance(value, Number)


def _register_module(function: Any) -> str:
    """Record the hash of the module of `function`, and return the hash of that module's dependencies.

    These are what Numba compiles in from other files: the options, numeric constants and compiled functions.
    """
    namespace, dependencies = function.__globals__, [json.dumps(VECTORIZED_OPTIONS, default=sorted)]
    for name, value in namespace.items():
        origin = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
        if _is_constant(value):
            dependencies.append(f"{name}={value!r}")
        elif origin != function.__module__ and origin in _module_hashes:
            dependencies.append(_module_hashes[origin])
    source_lines = linecache.getlines(function.__code__.co_filename, namespace)
    _module_hashes[function.__module__] = _hash_strings(dependencies + source_lines)
    return _hash_strings(dependencies)


class _InterruptDeferrer(Listener):
    """Defers SIGINT while one of our functions compiles, because LLVM's callbacks discard `KeyboardInterrupt`."""

    _compilation: object = None

    def on_start(self, event: Event) -> None:
        is_package_member = event.data["dispatcher"].py_func.__module__ in _module_hashes
        is_outermost = self._compilation is None and threading.current_thread() is threading.main_thread()
        if is_package_member and is_outermost and callable(signal.getsignal(signal.SIGINT)):
            self._signals: list[int] = []
            self._handler = signal.signal(signal.SIGINT, lambda number, _: self._signals.append(number))
            self._compilation = event.data

    def on_end(self, event: Event) -> None:
        if event.data is self._compilation:
            self._compilation = None
            signal.signal(signal.SIGINT, self._handler)
            if self._signals:
                signal.raise_signal(signal.SIGINT)


register("numba:compile", _InterruptDeferrer())


def _compile_cached(options: dict[str, Any], function: Callable[..., Any]) -> Any:
    # Numba validates a cache file against the function's own source file only, and names it by `__qualname__`.
    function.__qualname__ += f"_{_register_module(function)}"
    dispatcher = njit(nogil=True, **options)(function)
    with suppress(RuntimeError):  # Raised if no cache directory is writable, which must not fail the import.
        dispatcher.enable_caching()
    return dispatcher


def _compile_inner(options: dict[str, Any], function: Callable[..., Any]) -> Any:
    _register_module(function)
    return register_jitable(**options)(function)


#: For functions whose values may be infinite.
jit = partial(_compile_cached, _OPTIONS)
#: For functions of finite values, whose sums may be reordered to use SIMD instructions.
jit_vectorized = partial(_compile_cached, VECTORIZED_OPTIONS)
#: The same two for functions that only compiled code calls. They have no Python wrapper, so they compile faster.
jit_inner = partial(_compile_inner, _OPTIONS)
jit_vectorized_inner = partial(_compile_inner, VECTORIZED_OPTIONS)
