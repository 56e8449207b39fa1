"""Compiles every kernel for a 64-bit ARM processor, which needs none, and prints what the tests ask about the code.

Numba compiles a kernel only for arguments that it has seen, so small jobs first call them all. Each kernel's
LLVM code, with all that it calls, then goes through LLVM's back end for ARM.
"""

import importlib
import json
import pkgutil
import re

import llvmlite.binding as llvm
import numpy as np
import pyarrow as pa
from numba.core.dispatcher import Dispatcher
from scipy import sparse

import dboost
import dboost.kernels
from benchmarks.commands.gpu.cases import CASES, draw_table
from dboost.kernels.arrow_arrays import has_leading_zero
from dboost.kernels.binning import spread_columns
from dboost.kernels.caching import KernelCache
from dboost.kernels.cells import to_words
from dboost.kernels.feature_choice import FeatureChoice
from dboost.kernels.hashing import mix_one
from dboost.kernels.levels import list_searches
from dboost.kernels.splitting import NODE
from dboost.model.values import key_of
from dboost.model.vocabulary import Vocabulary
from dboost.storage.sources import open_source
from dboost.training.protocol import fit_spec
from dboost.training.protocol.source import ReadLimits
from faults.jobs import small_samples

TRIPLE = "aarch64-unknown-linux-gnu"
ROWS, BRIEF = 4400, {"n_estimators": 2}
# Before Numba keeps a kernel's code, the back end for x86 rewrites Numba's release of a reference. This undoes it.
X86_RELEASE = (
    r"(%[\w.]+) = (?:tail )?call i8 @llvm\.x86\.atomic\.sub\.cc\.i64\(ptr [a-z ]*([^,]+), i64 1, i32 4\).*"
)


def call_every_kernel():
    table, fit_spec.MANY_ROWS = draw_table(ROWS), ROWS
    with small_samples(rows_a_leaf=50):
        for case in CASES.values():
            case.model(table if case.is_large else table[:1500], n_estimators=2, max_depth=3, n_threads=1)
    dboost.train(table, "three", group="query", objective="lambdarank", valid=0.2, eval_metric="map", **BRIEF)
    times = pa.table({"x": table["level"], "time": np.arange(ROWS), "seen": np.arange(ROWS) % 2})
    dboost.evaluate(dboost.train(times, "time", event="seen", aft_scale=1, **BRIEF), times)
    shops = pa.array([f"shop {x % 400}" for x in range(ROWS)]).dictionary_encode()
    sloped = pa.table(
        {"shop": shops, "x": table["level"], "y": table["level"].to_numpy() * (np.arange(ROWS) % 2)}
    )
    dboost.train(sloped, "y", **BRIEF).contributions(sloped[:9])
    dboost.train(table, "three", objective="multiclass", vector_leaves=True, **BRIEF).predict(table[:9])
    dboost.train(table, ["level", "three"], objective="squared_error", **BRIEF)
    matrix = sparse.random(300, 40, density=0.05, format="csr", random_state=0)
    regressor = dboost.DBoostRegressor(**BRIEF).fit(matrix, matrix @ np.arange(40.0))
    for rows in (matrix, matrix.toarray()):
        regressor.predict(rows)
    list(open_source(matrix).read(["x0"], ReadLimits()))
    for value in (b"text", 1, 0.5):  # Only rows that come as mappings need these.
        Vocabulary(np.ones(1, np.uint64)).code_of(mix_one(0, key_of(value)))
    # Only a cluster, a CSV file or a card needs these.
    numbers, flags = np.zeros(0, np.int64), np.zeros((0, 0), bool)
    to_words(numbers.reshape(0, 0, 3), numbers, numbers.reshape(0, 0, 2), numbers.reshape(0, 4))
    has_leading_zero(np.zeros(0, np.uint8), 0)
    spread_columns(np.zeros((0, 0), np.uint8), numbers, np.zeros((0, 0), np.uint8), 0)
    nodes, choice = np.zeros(0, NODE), FeatureChoice(flags, 1.0, flags)
    list_searches(nodes, numbers.reshape(0, 3), choice, nodes.reshape(0, 1, 2), flags.reshape(0, 2, 0))


def dispatchers():
    modules = pkgutil.iter_modules(dboost.kernels.__path__)
    members = (vars(importlib.import_module(f"dboost.kernels.{x.name}")).values() for x in modules)
    return {x for values in members for x in values if isinstance(x, Dispatcher)}


def with_callees(compiled):
    """A kernel that only others call is part of their code."""
    found = list(compiled)
    for caller in found:
        named = map(caller.py_func.__globals__.get, caller.py_func.__code__.co_names)
        found += [x for x in named if isinstance(x, Dispatcher) and x not in found]
    return set(found)


def assembly(result, machine):
    def release(match):
        count, is_last = f"%count.{match.start()}", f"%is_last.{match.start()}"
        return (
            f"{count} = atomicrmw sub ptr {match[2]}, i64 1 monotonic\n"
            f"{is_last} = icmp eq i64 {count}, 1\n{match[1]} = zext i1 {is_last} to i8"
        )

    code = re.sub(X86_RELEASE, release, str(result.library._get_module_for_linking()))
    code = re.sub(r"declare .*@llvm\.x86\.atomic\.sub\.cc.*", "", code)
    if unportable := re.findall(r"llvm\.x86\.[\w.]+|x86_fp80| asm |\"target-features\"", code):
        raise ValueError(f"{result.fndesc.qualname} uses {set(unportable)}.")
    module = llvm.parse_assembly(code)
    module.triple, module.data_layout = TRIPLE, str(machine.target_data)
    for function in module.functions:
        if not function.is_declaration:  # Numba's wrappers for Python would take half of the time.
            function.linkage = (
                "available_externally" if function.name.startswith("_ZN7cpython") else "external"
            )
    module.verify()
    return machine.emit_assembly(module)


def name_of(kernel):
    return f"{kernel.py_func.__module__}.{kernel.py_func.__name__}"


if __name__ == "__main__":
    call_every_kernel()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(TRIPLE).create_target_machine(opt=1)
    kernels = {x for x in dispatchers() if isinstance(x._cache, KernelCache)}
    compiled, found = {x for x in kernels if x.overloads}, {}
    for kernel in compiled:
        text = assembly(next(iter(kernel.overloads.values())), machine)
        found[name_of(kernel)] = {
            "instructions": sorted(set(re.findall(r"^\t([a-z][\w.]*)", text, re.MULTILINE))),
            "calls": sorted(set(re.findall(r"^\tbl?\t([\w]+)$", text, re.MULTILINE))),
        }
    print(json.dumps({"kernels": found, "missed": sorted(map(name_of, kernels - with_callees(compiled)))}))
