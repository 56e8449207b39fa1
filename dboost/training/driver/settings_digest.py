"""A digest of the settings of a user's objective or metric, which is the same in every process."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from functools import cached_property, partial
from logging import Logger
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_PLAIN = (str, bytes, int, float, complex, np.generic, type(None))


def settings_digest(*objects: object) -> str:
    """Digest the objects' attributes, class attributes and the values that methods use, but not their code."""
    return hashlib.sha256(json.dumps(_describe(objects, ())).encode()).hexdigest()


def _describe(value: Any, ancestors: tuple[int, ...]) -> Any:
    """Describe a value in JSON. `ancestors` are the ids of the objects that hold it, which it may refer back to."""
    if isinstance(value, _PLAIN):
        return repr(value.item() if isinstance(value, np.generic) else value)
    if id(value) in ancestors or isinstance(value, type | ModuleType | Logger | np.ufunc):
        return getattr(value, "__name__", "")
    describe = partial(_describe, ancestors=(*ancestors, id(value)))
    if isinstance(value, Mapping):
        return sorted(json.dumps(describe(item)) for item in value.items())
    if isinstance(value, Set):
        return sorted(json.dumps(describe(item)) for item in value)
    if isinstance(value, list | tuple):
        return list(map(describe, value))
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.hasobject:
            return describe(array.tolist())
        return [array.shape, array.dtype.str, hashlib.sha256(array.tobytes()).hexdigest()]
    return describe(dict(_parts(value)))


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    value = getattr(value, "py_func", value)  # A function that Numba compiles.
    if isinstance(value, FunctionType):
        yield "()", (value.__name__, value.__defaults__, value.__kwdefaults__)
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                yield name, cell.cell_contents
        for name in value.__code__.co_names:
            if isinstance(constant := value.__globals__.get(name), str | int | float):
                yield name, constant
    elif isinstance(value, partial):
        yield "()", (value.func, value.args, value.keywords)
    elif isinstance(value, MethodType):
        yield "()", (value.__self__, value.__func__)
    else:
        yield from _attributes(value)


def _attributes(value: object) -> Iterator[tuple[str, Any]]:
    """Yield an object's attributes, except those that dboost's own classes define, which an upgrade may change."""
    members: dict[str, Any] = {}
    for owner in reversed(type(value).__mro__):
        if owner.__module__.partition(".")[0] not in ("dboost", "builtins", "abc", "typing"):
            members |= vars(owner)
    for name in {**members, **getattr(value, "__dict__", {})}:
        member = members.get(name)
        if (name.startswith(("__", "_abc_")) and name != "__call__") or isinstance(member, cached_property):
            continue
        yield name, member.fget if isinstance(member, property) else getattr(value, name, None)
