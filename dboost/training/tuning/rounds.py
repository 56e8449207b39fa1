"""The learning rates and the numbers of rounds of a search's fits. Half the rate takes about twice the rounds."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dboost.params import PATIENT_ROUNDS
from dboost.training.tuning.comparison import counted
from dboost.training.tuning.fitter import Score

FIRST_RATE = 0.2
_TRIAL_RATES = {150: FIRST_RATE, 12: 0.1, 0: 0.05}  # By the least number of rounds that the first rate takes.
_FINAL_RATES = (0.01, 0.015, 0.02, 0.025, 0.03, 0.04, 0.05, 0.06, 0.08, 0.1, 0.12, 0.15, 0.2, 0.3)
_TRIAL_ROUNDS, _TRIAL_PATIENCE, _FINAL_PATIENCE = 1500, 25, 40
_MORE_ROUNDS = 1.15  # Smaller steps, and more rows than a fold has, both put off overfitting.
_UNFINISHED_ROUNDS = 300  # A fit that time has cut short is taken to need this many, or twice what it had.


def trial_rate(first: Score) -> float:
    """Choose the trials' rate from a fit at `FIRST_RATE`, so that their rounds are neither many nor few."""
    needed = math.inf if first.ran_out_of_time else first.best_round
    return next(rate for rounds, rate in _TRIAL_RATES.items() if needed >= rounds)


def trial_rounds(has_own_rate: bool) -> dict[str, Any]:
    most = PATIENT_ROUNDS if has_own_rate else _TRIAL_ROUNDS
    return {"n_estimators": most, "early_stopping_rounds": _TRIAL_PATIENCE}


@dataclass(frozen=True)
class FinalRounds:
    """Predicts the final fit from the winner's scores."""

    scores: Sequence[Score]
    rate: float | None
    """The rate of the trials, or None if the final fit must keep theirs."""

    def needed(self, rate: float | None) -> int:
        best = statistics.fmean(
            max(2 * x.rounds, _UNFINISHED_ROUNDS) if x.ran_out_of_time else x.best_round
            for x in counted(self.scores)
        )
        return math.ceil(best * _MORE_ROUNDS * (self.rate / rate if self.rate and rate else 1))

    def patience(self, rate: float | None) -> int:
        return max(_FINAL_PATIENCE, round(_FINAL_PATIENCE * 0.1 / (rate or 0.1)))

    def lowest_rate(self, affordable_rounds: float) -> float | None:
        """Return the lowest rate whose rounds can be afforded, and do not make the model too large."""
        if self.rate is None:
            return None
        most = min(affordable_rounds, PATIENT_ROUNDS)
        return next((rate for rate in _FINAL_RATES if self.needed(rate) <= most), _FINAL_RATES[-1])

    @property
    def pace(self) -> float | None:
        """The seconds of a round, if any fit on all the rows has been timed."""
        timed = [(x.seconds, x.rounds) for x in self.scores if x.seconds and not x.split.sampling]
        return sum(seconds for seconds, _ in timed) / sum(rounds for _, rounds in timed) if timed else None
