"""Training on a card, as far as that can be tested without one."""

import json
import logging
import re
import subprocess
import sys
import threading
from collections import Counter
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import get_type_hints

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

import dboost
from benchmarks.commands.gpu.cases import CASES, draw_table
from dboost.cuda import cupy_card
from dboost.training import cards
from dboost.training.dataset import page_reader
from dboost.training.protocol import fit_spec
from dboost.training.sampling import resampler
from faults.jobs import small_samples
from tests.disturbing import SPILLED, at_round
from tests.threaded import threaded_cluster

if not find_spec("numba_cuda"):
    pytest.skip("numba-cuda is not installed.", allow_module_level=True)

from tests.cuda.compile_kernels import kernels
from tests.cuda.fake_driver import FakeDriver
from tests.simulated_card import SimulatedCard

SMALL_ROWS, LARGE_ROWS = 1500, 4400
SHORT = {"n_estimators": 2, "max_depth": 3, "max_bins": 64, "n_threads": 1}
FUSABLE = r"\b(?:fma|mad)\.[\w.]*f(?:32|64)|\b(?:mul|add|sub)(?:\.ftz)?\.f(?:32|64)|\.(?:approx|full|ftz)\b"
"""An operation with no rounding mode may be fused, and the others round differently from a CPU."""


@pytest.fixture(scope="module", autouse=True)
def compiling(tmp_path_factory):
    """Compiles in another process, on the core that the simulator leaves free. Call it for the result."""
    output = tmp_path_factory.mktemp("ptx") / "kernels.json"
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py")]
    with output.open("w") as file, subprocess.Popen(command, stdout=file) as process:
        yield cache(lambda: json.loads(output.read_text()) if process.wait() == 0 else None)
        process.kill()


@pytest.fixture(scope="module")
def rows():
    return draw_table(LARGE_ROWS)


@pytest.fixture
def card(monkeypatch):
    """A card that is taken on trust. `LARGE_ROWS` count as many, and make two pages of two chunks."""
    monkeypatch.setattr(cupy_card, "open_card", lambda: simulated)
    monkeypatch.setattr(cards, "checked", lambda card, resources: card)
    monkeypatch.setattr(fit_spec, "MANY_ROWS", LARGE_ROWS)
    monkeypatch.setattr(page_reader, "MOST_PAGE_ROWS", LARGE_ROWS // 2)
    return (simulated := SimulatedCard())


def shrink(card, monkeypatch, size):
    """Leave the card room for about this many bytes of small pages, and for all else that a fit needs."""
    monkeypatch.setattr(page_reader, "MOST_PAGE_ROWS", 400)
    monkeypatch.setattr(card, "free_bytes", lambda: size)
    card.overdraft = 2**30


@pytest.mark.parametrize("name", CASES)
def test_a_card_gives_the_model_of_the_cpu(name, rows, card):
    case = CASES[name]
    table = rows if case.is_large else rows[:SMALL_ROWS]
    with small_samples(rows_a_leaf=50):
        expected = case.model(table, **SHORT)
        assert case.model(table, **SHORT, device="cuda") == expected
    assert ('"samples"' in expected) == ("sample" in name)
    assert card.launches.keys() == kernels().keys() - {"collect_histograms"}


@pytest.mark.parametrize(
    ("name", "size"), [("quantiles", 0), ("holdout", 280_000), ("own objective", 280_000)]
)
def test_pages_stream_from_disk_through_a_small_card(name, size, rows, card, monkeypatch):
    shrink(card, monkeypatch, size)
    table, settings = rows[:SMALL_ROWS], SHORT | {"max_depth": 2}
    assert CASES[name].model(table, **settings, **SPILLED, device="cuda") == CASES[name].model(
        table, **settings
    )
    assert card.launches["unpack_pages"] > card.launches["move_rows"] / 2


def test_a_round_on_the_card_brings_back_only_its_nodes_and_sums(rows, card):
    marks, settings = [], SHORT | {"n_estimators": 3, "max_bins": 256}
    CASES["coarse"].model(
        rows, **settings, device="cuda", callbacks=[lambda _: marks.append(card.downloaded)]
    )
    assert marks[1] - marks[0] < 56_000  # Three exact sums take 52,224 bytes, and one page's scores 17,600.


def test_a_sample_stays_on_a_card_that_is_too_small_for_all_rows(rows, card, monkeypatch):
    shrink(card, monkeypatch, 600_000)
    monkeypatch.setattr(resampler, "_CHECK_ROWS", 200)
    marks, settings = [], SHORT | {"n_estimators": 3, "subsample": 0.1, "resample_every": 5}
    callbacks = [lambda _: marks.append(card.launches["unpack_pages"])]
    dboost.train(rows, "two", features=["level"], **settings, device="cuda", callbacks=callbacks)
    assert marks[0] == marks[-1] > 0


def test_a_fit_goes_on_from_the_cpus_checkpoint(rows, card, tmp_path):
    case, table, settings = CASES["plain"], rows[:SMALL_ROWS], SHORT | {"checkpoint": tmp_path}
    case.model(table, **settings, callbacks=[lambda state: True])
    assert case.model(table, **settings, device="cuda") == case.model(table, **SHORT)


def test_many_rows_in_one_cell_do_not_overflow_it(card):
    from dboost.cuda.card import Buffer
    from dboost.cuda.histograms import TILE_BYTES, Filling, fill_histograms
    from dboost.cuda.routing import ENTRY, Lists

    count, bins, result = 2**20 + 1, Buffer(card), np.zeros((3, 256, 32), np.int64)
    entries = np.zeros(count, ENTRY)
    entries[:] = bins.put(np.full(32, 9, np.uint8))[0], 1.0, 0.5
    listed, starts, histograms = (buffer := Buffer(card)).put(entries, np.array([0, count]), result)
    card.stream.launch(
        fill_histograms, (1, 1), Filling(Lists(listed, 0, 0, starts), 1, histograms, 1, 1, 2048, 2048)
    )
    card.stream.download(result, histograms)
    card.stream.wait()
    assert buffer and result.nbytes == TILE_BYTES
    assert result[:, 9].T.tolist() == [[2048 * count, 1024 * count, count]] * 32
    assert np.count_nonzero(result) == 96


def test_workers_with_and_without_a_card_take_over_each_others_rows(rows, card, monkeypatch, caplog):
    opened, lock = [], threading.Lock()

    def second_has_none():
        with lock:
            opened.append(None if len(opened) == 1 else SimulatedCard())
            if opened[-1] is None:
                raise dboost.DeviceError("No card here.")
            return opened[-1]

    monkeypatch.setattr(cupy_card, "open_card", second_has_none)
    case, settings = CASES["categories"], SHORT | {"n_estimators": 3, "max_depth": 2}
    with threaded_cluster(3) as client, caplog.at_level(logging.WARNING, "dboost"):
        lose_one = at_round(1, lambda: client.retire_workers(list(client.nthreads())[:1], close_workers=True))
        model = case.model(rows, **settings, device="cuda", client=client, callbacks=[lose_one])
    assert model == case.model(rows, **settings)
    assert "Some workers train on their CPU. No card here." in caplog.text
    assert sum((x.launches for x in opened if x), Counter())["collect_histograms"]


def test_a_sparse_matrix_stays_on_the_cpu(card, caplog):
    X, y = sparse.random(500, 40, 0.05, "csr", random_state=0), np.arange(500) % 7
    with caplog.at_level(logging.INFO, "dboost"):
        cpu, cuda = (dboost.DBoostRegressor(n_estimators=2, device=x).fit(X, y) for x in ("cpu", "cuda"))
    np.testing.assert_array_equal(cpu.predict(X), cuda.predict(X))
    assert "stays on the CPU" in caplog.text and not card.launches


@pytest.mark.parametrize("is_faulty", [False, True])
def test_a_card_that_changes_one_bit_is_refused(is_faulty, monkeypatch):
    card, table = SimulatedCard(), pa.table({"x": np.arange(50), "y": np.arange(50) % 7})
    launch = card.stream.launch

    def with_a_scale_off_by_a_bit(kernel, grid, job):
        if is_faulty and hasattr(job, "rules"):
            job = job._replace(
                rules=job.rules._replace(gradient_step=np.nextafter(job.rules.gradient_step, 1))
            )
        launch(kernel, grid, job)

    monkeypatch.setattr(card.stream, "launch", with_a_scale_off_by_a_bit)
    monkeypatch.setattr(cupy_card, "open_card", lambda: card)
    if is_faulty:
        with pytest.raises(dboost.DeviceError, match="other bits than the CPU"):
            dboost.train(table, "y", n_estimators=1, max_depth=1, device="cuda")
    else:
        assert dboost.train(table, "y", n_estimators=1, max_depth=1, device="cuda").best_iteration == 1


def test_the_real_cards_class_hands_the_driver_what_the_kernels_need(rows, monkeypatch):
    driver, case, table = FakeDriver(monkeypatch), CASES["plain"], rows[:SMALL_ROWS]
    assert case.model(table, **SHORT, device="cuda") == case.model(table, **SHORT)
    assert driver.card.launches["fill_histograms"] and driver.card.used == 0


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"has_card": False}, "no usable NVIDIA card was found: cudaErrorNoDevice"),
        ({"capability": "75"}, "capability 7.5, and dboost needs 8.0"),
        ({"size": 1000}, "too little memory"),
    ],
)
def test_a_card_that_cannot_be_used_is_explained(fault, message, table, monkeypatch):
    FakeDriver(monkeypatch, **fault)
    with pytest.raises(dboost.DeviceError, match=message):
        dboost.train(table, "amount", device="cuda")


def test_without_the_extra_the_error_says_so(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(dboost.DeviceError, match=r'needs the cupy package.*pip install "\.\[gpu\]"'):
        dboost.train(table, "amount", device="cuda")


def test_a_fit_on_the_cpu_loads_nothing_of_cuda():
    script = """if True:
        import sys, dboost, pyarrow
        dboost.train(pyarrow.table({"x": [1, 2, 3], "y": [1.5, 2, 4]}), "y", n_estimators=1)
        print([x for x in sys.modules if x.split(".")[0] in ("cupy", "cuda") or x.startswith("numba.cuda")])
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def parameters_of(kind):
    return (
        [kind]
        if kind in (int, float)
        else [x for own in get_type_hints(kind).values() for x in parameters_of(own)]
    )


def test_every_kernel_compiles_for_a_card_and_rounds_as_the_cpu_does(compiling):
    assert compiling().keys() == kernels().keys()
    assert re.findall(FUSABLE, "fma.rn.f64 a; mul.f32 b; add.rn.f64 c;") == ["fma.rn.f64", "mul.f32"]
    for name, kernel in kernels().items():
        ptx = compiling()[name]["ptx"]
        assert compiling()[name]["cubins"] == [b"\x7fELF".hex()] * 2
        assert not re.findall(FUSABLE, ptx), name
        declared = re.findall(r"\.param \.(\w+)", re.search(r"\.entry entry\((.*?)\)", ptx, re.DOTALL)[1])
        assert declared == [{int: "u64", float: "f64"}[x] for x in parameters_of(kernel.job_type)], name
    assert "atom.shared.add.u32" in compiling()["fill_histograms"]["ptx"]
