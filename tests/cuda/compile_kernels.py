"""Compiles every kernel for two kinds of card, which needs none, and prints what the tests ask about the code."""

import importlib
import json
import pkgutil

import dboost.cuda
from dboost.cuda import compiler
from dboost.cuda.kernel import Kernel


def kernels():
    modules = [
        importlib.import_module(f"dboost.cuda.{x.name}") for x in pkgutil.iter_modules(dboost.cuda.__path__)
    ]
    return {
        x.function.__name__: x for module in modules for x in vars(module).values() if isinstance(x, Kernel)
    }


if __name__ == "__main__":
    found = {}
    for name, kernel in kernels().items():
        ptx = kernel.ptx()
        found[name] = {"ptx": ptx, "cubins": [compiler.link(ptx, x)[:4].hex() for x in ((8, 0), (9, 0))]}
    print(json.dumps(found))
