"""Finding the classes that a parameter's names stand for, so that a new one needs only its file and its name."""

import inspect
import pkgutil
from collections.abc import Collection
from importlib import import_module
from typing import Any


def classes_by_name(package: str, names: Collection[str]) -> dict[str, Any]:
    """The classes in a package's modules that define one of these names as their `name`."""
    found = pkgutil.iter_modules(import_module(package).__path__, f"{package}.")
    modules = [import_module(module.name) for module in found]
    classes = [x for module in modules for _, x in inspect.getmembers(module, inspect.isclass)]
    return {vars(x)["name"]: x for x in classes if vars(x).get("name") in names}
