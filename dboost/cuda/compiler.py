"""Compiling kernels for a card. All that dboost does to get round numba-cuda is here.

The workarounds suit the versions that pyproject.toml allows. Compiling needs neither a card nor a driver.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module, metadata
from types import SimpleNamespace
from typing import Any
from unittest.mock import ANY, patch

import numpy as np
from numba.core.compiler_lock import global_compiler_lock

LEAST_CAPABILITY = 8, 0
"""Every card runs the same PTX, which is for this compute capability."""


def _import_numba_cuda() -> Any:
    """numba-cuda looks up `np.row_stack` while it loads, and NumPy 2.5 no longer has that."""
    with patch.object(np, "row_stack", lambda arrays: np.vstack(arrays), create=True):
        module = import_module("numba.cuda")
        import_module("numba.cuda.np.arrayobj")
    return module


cuda = _import_numba_cuda()


def versions() -> list[str]:
    """Return the versions of the installed packages that can change the compiled code."""
    names = "numba-cuda", "nvidia-nvvm", "nvidia-nvjitlink"
    return [f"{name} {found.version}" for name in names for found in metadata.distributions(name=name)]


@contextmanager
def _workarounds() -> Iterator[None]:
    """Change numba-cuda while one kernel compiles. The lock keeps other compilations out meanwhile."""
    nvvm = import_module("numba.cuda.cudadrv.nvvm")
    with global_compiler_lock:
        compile_ir, card = nvvm.compile_ir, SimpleNamespace(compute_capability=LEAST_CAPABILITY)
        with (
            # It has no option against fusing a multiplication and an addition, which then round only once.
            patch.object(nvvm, "compile_ir", lambda ir, **options: compile_ir(ir, **options, fma=False)),
            # It asks the driver about the card whenever it compiles a helper.
            patch("numba.cuda.dispatcher.get_current_device", lambda: card),
            # It lets a helper return a view only if that is marked for inlining, so all must seem to be.
            patch("numba.cuda.core.typed_passes.InlineOptions", lambda _: ANY),
        ):
            yield


def compile_to_ptx(function: Callable[..., None], job_type: Any, threads: int) -> str:
    options = {"device": False, "abi": "numba", "cc": LEAST_CAPABILITY, "launch_bounds": threads}
    with _workarounds():
        ptx: str = cuda.compile(function, (job_type,), **options)[0]
    return re.sub(r"(\.entry )[\w$]+", r"\1entry", ptx, count=1)


def link(ptx: str, capability: tuple[int, int]) -> bytes:
    """Turn PTX into a cubin, whose kernel is named "entry". A driver may be too old to read the PTX itself."""
    linker, content = import_module("cuda.bindings.nvjitlink"), ptx.encode()
    handle = linker.create(1, ["-arch=sm_{}{}".format(*capability)])
    try:
        linker.add_data(handle, linker.InputType.PTX, content, len(content), "kernel")
        linker.complete(handle)
        linker.get_linked_cubin(handle, cubin := bytearray(linker.get_linked_cubin_size(handle)))
    finally:
        linker.destroy(handle)
    return bytes(cubin)
