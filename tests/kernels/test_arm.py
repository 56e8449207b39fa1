"""The kernels on a 64-bit ARM processor, as far as that can be tested without one."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

FUSED = r"fn?m(add|sub)|fml[as]|fr(ecp|sqrt)[es]"
"""These instructions round differently from the separate operations on an x86 processor."""
LIBM = r"(exp|exp2|expm1|log|log2|log10|log1p|pow|tanh?|sin|cos|erf|fma)f?"


@pytest.fixture(scope="module")
def compiled():
    """LLVM ends the process if it cannot compile something, so this runs in another."""
    command = [sys.executable, Path(__file__).with_name("compile_for_arm.py")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    finished = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


def test_every_kernel_compiles_for_arm_and_rounds_as_on_x86(compiled):
    assert not compiled["missed"], "Call these kernels in compile_for_arm.py."
    kernels = compiled["kernels"]
    assert {"fmul", "fadd"} <= set(kernels["dboost.kernels.elementary.exp_each"]["instructions"])
    for name, code in kernels.items():
        assert "ret" in code["instructions"], name
        assert not [x for x in code["instructions"] if re.fullmatch(FUSED, x)], name
        assert not [x for x in code["calls"] if re.fullmatch(LIBM, x)], name
