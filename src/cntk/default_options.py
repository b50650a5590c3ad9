"""Scoped defaults for the arguments of layers and variables."""

import contextlib
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

__all__ = [
    "default_options",
    "default_options_for",
    "default_override_or",
    "get_default_override",
    "get_global_option",
    "is_default_override",
    "set_global_option",
]

#: The open scopes, innermost first: the functions that each is limited to, if any, and its options.
_scopes: ContextVar[tuple[tuple[list[Any] | None, dict[str, Any]], ...]] = ContextVar("scopes", default=())
_global_options: dict[str, Any] = {}


class _Scope(contextlib.AbstractContextManager[Any]):
    def __init__(self, functions: list[Any] | None, options: dict[str, Any]) -> None:
        self.entry = functions, options

    def __enter__(self) -> _Scope:
        _scopes.set((self.entry, *_scopes.get()))
        return self

    def __exit__(self, *error: object) -> None:
        _scopes.set(_scopes.get()[1:])


def default_options(**kwargs: Any) -> _Scope:
    """Within a `with` block, replaces the defaults of all arguments with these names."""
    return _Scope(None, kwargs)


def default_options_for(functions: Callable[..., Any] | list[Callable[..., Any]], **kwargs: Any) -> _Scope:
    """Like `default_options`, for the given functions only."""
    return _Scope(functions if isinstance(functions, list) else [functions], kwargs)


class default_override_or:
    """Marks a default `value` that `default_options` may replace."""

    def __init__(self, value: Any) -> None:
        self.value = value


def is_default_override(value: object) -> bool:
    """Whether an argument was left at a `default_override_or`."""
    return isinstance(value, default_override_or)


def get_default_override(function_or_class: Callable[..., Any] | None, **kwargs: Any) -> Any:
    """The value of the one keyword argument: as passed, or else from the innermost scope, or else its default."""
    if len(kwargs) != 1:
        raise TypeError(f"get_default_override() takes one keyword argument, not {len(kwargs)}")
    [(key, value)] = kwargs.items()
    if function_or_class is not None:
        if not (inspect.isfunction(function_or_class) or inspect.isclass(function_or_class)):
            raise ValueError("the first argument of get_default_override() must be a function, a class or None")
        if key not in inspect.signature(function_or_class).parameters:
            raise TypeError(f"{function_or_class.__name__}() has no argument named '{key}'")
    if not is_default_override(value):
        return value
    for functions, options in _scopes.get():
        if key in options and (functions is None or function_or_class is None or function_or_class in functions):
            return options[key]
    return value.value


def set_global_option(key: str, value: Any) -> None:
    """Sets an option for the whole process."""
    _global_options[key] = value


def get_global_option(key: str, default_value: Any) -> Any:
    """An option of the whole process, or `default_value` if it was never set."""
    return _global_options.get(key, default_value)
