"""The examples in the docs run. A page's blocks share one namespace, and find `train.parquet` beside them."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tests.files import write_parquet
from tests.tables import FEATURES

DOCS = Path(__file__).parent.parent / "docs"
PAGES = sorted(page.name for page in DOCS.glob("*.md") if "```python" in page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, table, tmp_path, monkeypatch):
    minutes = pa.array(np.random.default_rng(0).normal(10 * table["level"].to_numpy(), 5))
    flights = table.select(FEATURES).append_column("minutes", minutes)
    write_parquet(flights.append_column("delayed", table["flag"]), tmp_path / "train.parquet")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    text, namespace = (DOCS / page).read_text(encoding="utf-8"), {"__name__": "__main__"}
    blocks = list(re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    assert blocks
    for block in blocks:
        padding = "\n" * text.count("\n", 0, block.start(1))  # So that a traceback names the page's line.
        exec(compile(padding + block[1], DOCS / page, "exec"), namespace)


def test_the_page_of_parameters_is_current():
    script = DOCS.parent / "scripts" / "document_parameters.py"
    expected = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True).stdout
    assert (DOCS / "parameters.md").read_text(encoding="utf-8") == expected
