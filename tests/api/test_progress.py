"""What a log or a terminal shows of a running fit."""

import logging
import re
import sys
import time

import pytest

from dboost.api import progress
from faults.cluster import wait_until
from tests.disturbing import at_round, fit


@pytest.fixture(autouse=True)
def unheard(caplog):
    caplog.set_level(logging.WARNING, "dboost")


def test_a_log_gets_lines_while_a_round_lasts(table, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.01)
    log = []

    def has_two_lines():
        log.append(capsys.readouterr().err)
        return "".join(log).count("Training: 3 of 8 rounds") >= 2

    model = fit(table, callbacks=[at_round(3, lambda: wait_until(has_two_lines))])
    loss = re.findall(r"3 of 8 rounds in [\d.]+ s\. train log_loss ([\d.]+)", "".join(log))[0]
    assert float(loss) == pytest.approx(model.history["train"]["log_loss"][2], 1e-5)
    assert "Training: 8 of 8 rounds" in capsys.readouterr().err


@pytest.mark.parametrize(("wanted", "seconds"), [(None, 3600), (True, 3600), (False, 0.001)])
def test_short_phases_are_shown_only_on_request(wanted, seconds, table, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", seconds)
    fit(table, progress=wanted, callbacks=[at_round(1, lambda: time.sleep(0.01))])
    log = capsys.readouterr().err
    assert ("6,000 of 6,000 rows" in log and "8 of 8 rounds" in log) if wanted else not log


def test_a_terminal_gets_full_bars(table, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    fit(table)
    bars = [line.rpartition("\r")[2] for line in capsys.readouterr().err.split("\n") if line]
    assert len(bars) >= 3
    assert all("100%" in bar for bar in bars)
