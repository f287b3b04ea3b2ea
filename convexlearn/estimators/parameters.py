"""Declaration and validation of estimator parameters."""

import inspect
import math
from annotationlib import Format, get_annotations
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import wraps
from numbers import Real
from typing import Any, dataclass_transform

from sklearn.utils import check_scalar


@dataclass_transform(kw_only_default=True, eq_default=False)
class Parameters:
    """Mixin that appends a subclass's annotated attributes to the keyword parameters of `__init__`.

    A class attribute with the name of an inherited parameter overrides its default, annotated or not.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        init_owner = next(base for base in cls.__mro__ if "__init__" in vars(base))
        generates_init = init_owner is object or "_has_generated_init" in vars(init_owner)
        if generates_init:
            dataclass(kw_only=True, eq=False, repr=False)(cls)
        defaults = _find_class_defaults(cls, getattr(cls, "__dataclass_fields__", ()))
        cls._class_defaults = defaults  # type: ignore[attr-defined]
        if generates_init:
            cls.__init__ = _apply_class_defaults(cls.__init__, defaults)  # type: ignore[method-assign]
            cls._has_generated_init = True  # type: ignore[attr-defined]


def _find_class_defaults(cls: type, names: Iterable[str]) -> dict[str, Any]:
    """Look up each parameter's default in method resolution order. Properties and factories have none."""
    defaults = {}
    for name in names:
        for base in cls.__mro__:
            if name in vars(base) and not inspect.isdatadescriptor(vars(base)[name]):
                defaults[name] = getattr(cls, name)
            if name in vars(base) or name in get_annotations(base, format=Format.FORWARDREF):
                break
    return defaults


def _apply_class_defaults(init: Callable[..., None], defaults: dict[str, Any]) -> Callable[..., None]:
    """Wrap a generated `__init__`, so that its signature shows `defaults`.

    The wrapper reads the defaults of the instance's class, which differ if a subclass's own `__init__` calls it.
    """
    names = inspect.signature(init, annotation_format=Format.FORWARDREF).parameters.keys()
    init.__kwdefaults__ = (init.__kwdefaults__ or {}) | {name: defaults[name] for name in names & defaults}

    @wraps(init)
    def init_with_defaults(self: Any, *args: Any, **params: Any) -> None:
        init(
            self,
            *args,
            **{name: self._class_defaults[name] for name in names & self._class_defaults} | params,
        )

    return init_with_defaults


def check_number(
    value: Any, name: str, low: float = 0.0, high: float = math.inf, ends: str = "neither", kind: type = Real
) -> Any:
    """Return `value` if it is an instance of `kind` between `low` and `high`, or raise ValueError.

    `ends` names the included endpoints: "left", "right", "both" or "neither".
    """
    if isinstance(value, bool) or not isinstance(value, kind) or value != value:
        raise ValueError(f"{name} must be {'a number' if kind is Real else 'an integer'}, got {value!r}.")
    if kind is Real and value not in (0, math.inf) and not 1e-100 <= abs(float(value)) <= 1e100:  # type: ignore[arg-type]
        raise ValueError(
            f"{name} must have a magnitude between 1e-100 and 1e100 to avoid float64 overflow, got {value}."
        )
    return check_scalar(value, name, kind, min_val=low, max_val=high, include_boundaries=ends)


def check_choice(value: Any, name: str, choices: Collection[Any]) -> Any:
    """Return `value` if it is one of `choices`, or raise ValueError."""
    if not any(isinstance(value, str) == isinstance(choice, str) and value == choice for choice in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value
