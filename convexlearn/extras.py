"""Import of optional dependencies."""

from importlib import import_module
from types import ModuleType


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`. If it is missing, raise an error with the command that installs `extra`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'This feature requires {module}. Install it with `pip install "convexlearn[{extra}]"`, '
            f'or from a checkout with `pip install ".[{extra}]"`.',
            name=error.name,
        ) from error
