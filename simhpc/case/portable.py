"""Pickles that hold a user's functions, classes and modules themselves, since a worker can't import a notebook's."""

import pickle
from collections.abc import Callable
from functools import lru_cache
from io import BytesIO
from typing import Any

import cloudpickle

from simhpc.case.script_files import own_modules
from simhpc.errors import InputError

_CACHED_FUNCTION = type(lru_cache(print))


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is _CACHED_FUNCTION and value.__module__ == "__main__":  # which would be looked up by its name
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**options)(function)


def packed(value: Any, name: str) -> bytes:
    """`name` is what an error calls the value."""
    modules = [module for module in own_modules() if module.__name__ not in cloudpickle.list_registry_pickle_by_value()]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(buffer := BytesIO()).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise _unsendable(name, error) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    return buffer.getvalue()


def unpacked(pickled: bytes, name: str) -> Any:
    """Only for what a process of the same command has packed, and never for a file."""
    try:
        return pickle.loads(pickled)
    except (AttributeError, ImportError) as error:
        raise _unsendable(name, error) from None


def _unsendable(name: str, error: Exception) -> InputError:
    return InputError(
        f"{name} can't be sent to a worker, as it uses something that can't be copied ({error}); "
        "make that object inside the function, or put the workload in a file"
    )
