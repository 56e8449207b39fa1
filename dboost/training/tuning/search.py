"""The trials of a search, and which of them wins. With no deadline, nothing here depends on the clock."""

import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from dboost.errors import DataError, ParameterError
from dboost.training.driver.loop import Cutoff
from dboost.training.tuning.comparison import Comparison, counted, mean_loss, row_spread
from dboost.training.tuning.fitter import Fitted, Fitter, Score
from dboost.training.tuning.rounds import FIRST_RATE, FinalRounds, trial_rate
from dboost.training.tuning.sampler import Sampler
from dboost.training.tuning.space import MOVES, Point, Space
from dboost.training.tuning.splits import Split

logger = logging.getLogger("dboost")

# In standard errors: how far behind a trial is pruned or a fit gives up, and how far ahead one leads or wins.
_PRUNED_AT, _HOPELESS_AT, _LEADS_AT, _SURE_AT = 1.5, 3.0, 0.1, 1.0
# These are shares of the time: for the first fit, for one trial on all splits, and for the final fit.
_FIRST_SHARE, _TRIAL_SHARE, _FINAL_SHARE = 0.25, 0.07, 0.45
# While the splits score fewer rows than this, more of them are worth more than trials are.
_FEW_ROWS, _NOISY_TRIAL_SHARE = 4000, 0.2
_SLOWEST = 4  # A fit may take this many times as long as the leader's or the defaults' did.
# Until this many trials have shown how noisy the splits are, the noise may be this many times what it seems.
_MEASURING_TRIALS, _DOUBT = 2, 5
_MOST_REPEATS, _PATIENCE = 20, 60


@dataclass(frozen=True)
class Trial:
    """One setting that was tried."""

    parameters: dict[str, Any]
    """What it had in place of the defaults, apart from the parameters that were given."""
    status: str
    """This is "complete", "pruned", "out of time" or "failed"."""
    score: float | None
    """The mean of the watched metric over the splits, if the trial is complete."""
    scores: dict[str, float]
    """The watched metric on each split that the trial reached."""


@dataclass
class Candidate:
    changes: Mapping[str, Any]
    point: Point = field(default_factory=dict)
    scores: list[Score] = field(default_factory=list)


class ParameterSearch:
    def __init__(
        self, fitter: Fitter, splits: Sequence[Split], base: Mapping[str, Any], deadline: float
    ) -> None:
        """`base` has the keywords that all trials share, and `deadline` is that of the final fit."""
        self.fitter, self._splits, self.base = fitter, list(splits), dict(base)
        self._deadline, self._seconds = deadline, deadline - time.monotonic()
        self._defaults = self._leader = self.winner = Candidate({})
        self._complete: list[Candidate] = []
        self._losses: dict[frozenset[Any], float] = {}
        self._sure_gain, self._last_progress = 0.0, 0
        self._rate: float | None = None
        self.given_split = next((split for split in splits if split.is_given), None)
        self.trials: list[Trial] = []
        self.spare: Fitted | None = None
        """The winner's fit on the call's own validation data, if it has one."""

    @property
    def final_rounds(self) -> FinalRounds:
        return FinalRounds(self.winner.scores, self._rate)

    def run(self, trials: int | None, fixed: Sequence[str], seed: int) -> None:
        """Try the defaults, then the starting points, and then what Optuna suggests."""
        if (first := self._try_defaults()) is None:
            return
        self._space = space = Space(first.ensemble, fixed)
        self._defaults.point, self._sampler = space.origin, Sampler(space.sizes, seed)
        self._record(self._defaults, "complete")
        if self._defaults.scores[0].ran_out_of_time:  # Then the final fit needs all the time that is left.
            return
        for point in islice(self._points(), trials and trials - 1):
            is_stuck = trials is None and len(self.trials) - self._last_progress > _PATIENCE
            if is_stuck or self._seconds_left() <= (self._leader.scores[0].seconds or 0):
                return
            self._try(Candidate(space.keywords(point), point))

    def _try_defaults(self) -> Fitted | None:
        """Settle the trials' rate, and keep the splits that work and that there is time for. Returns one fit."""
        fitter, scores, fitted = self.fitter, self._defaults.scores, None
        for split in self._splits:
            if scores and not self._affords_another_split():
                break
            try:
                latest = self._fit_defaults(split)
            except DataError:  # A fold of a tiny table may lack a class, or any rows.
                if split.is_given:
                    raise
                continue
            if latest.ran_out_of_time and scores:
                break
            scores.append(fitter.score(fitted := latest, split))
            self.spare = fitted if split.is_given else self.spare
        self._splits = [score.split for score in scores]
        return fitted

    def _affords_another_split(self) -> bool:
        scores = self._defaults.scores
        spent = sum(score.seconds or 0 for score in scores)
        if sum(score.split.rows for score in scores) < _FEW_ROWS:
            return spent <= _NOISY_TRIAL_SHARE * self._seconds
        return spent + spent / len(scores) <= _TRIAL_SHARE * self._seconds

    def _fit_defaults(self, split: Split) -> Fitted:
        fitter, cutoff = self.fitter, Cutoff(time.monotonic() + _FIRST_SHARE * self._seconds)
        if self._rate is None and fitter.picks_rounds and "learning_rate" not in fitter.given:
            fitted = fitter.trial_fit(self.base | {"learning_rate": FIRST_RATE}, split, cutoff)
            self._rate = self.base["learning_rate"] = trial_rate(fitter.score(fitted, split))
            if self._rate == FIRST_RATE:
                return fitted
        return fitter.trial_fit(self.base, split, cutoff)

    def _points(self) -> Iterator[Point]:
        """Yield points that are new. A move is made again for as long as it gives a new leader."""
        for moves in MOVES:
            start = self._leader
            for move in moves:
                while self._loss_at(point := self._space.moved(self._leader.point, move)) is None:
                    yield point
                if self._leader is not start:
                    break
        repeats = 0
        while self._space.sizes and repeats < _MOST_REPEATS and self._seconds_left() > 0:
            if (loss := self._loss_at(point := self._sampler.ask())) is None:
                repeats = 0
                yield point
            else:
                repeats += 1
                self._sampler.tell(point, loss)  # This makes the point less likely to come again.

    def _loss_at(self, point: Point) -> float | None:
        return self._losses.get(frozenset(self._space.keywords(point).items()))

    def _try(self, candidate: Candidate) -> None:
        fitter, leader, spare = self.fitter, self._leader, None
        spread = self._spread(
            [Comparison.of(x.scores, leader.scores) for x in self._complete if x is not leader]
        )
        if len(self._complete) <= _MEASURING_TRIALS and len(counted(leader.scores)) > 1:
            spread *= _DOUBT
        all_rows = sum(score.split.rows for score in counted(leader.scores))
        for rival, usual in zip(leader.scores, self._defaults.scores, strict=True):
            split, seconds = rival.split, self._seconds_left()
            if seconds <= 0:
                return self._record(candidate, "out of time")
            if math.isfinite(seconds) and rival.seconds:
                seconds = min(seconds, _SLOWEST * max(rival.seconds, usual.seconds or 0))
            goal = fitter.sign * (rival.loss + _HOPELESS_AT * spread / math.sqrt(split.rows))
            try:
                cutoff = Cutoff(time.monotonic() + seconds, goal)
                fitted = fitter.trial_fit({**self.base, **candidate.changes}, split, cutoff)
            except ParameterError:  # The fit diverged, or the setting does not go with a given parameter.
                return self._record(candidate, "failed")
            candidate.scores.append(fitter.score(fitted, split))
            spare = fitted if split.is_given else spare
            if fitted.ran_out_of_time and candidate.scores[-1].loss >= rival.loss:
                return self._record(candidate, "out of time")
            found = Comparison.of(candidate.scores, leader.scores)
            # The mean of the splits so far is about this far from that of all the splits.
            error = spread * math.sqrt(1 / found.rows - (0 if split.sampling else 1 / all_rows))
            if rival is not leader.scores[-1] and found.gain < -_PRUNED_AT * error:
                return self._record(candidate, "pruned")
        self._promote(candidate, spare)
        return self._record(candidate, "complete")

    def _promote(self, candidate: Candidate, spare: Fitted | None) -> None:
        """Let a complete trial take the lead, or win, if it is good enough."""
        if self._gain_beyond(_LEADS_AT, candidate, self._leader) > 0:
            self._leader = candidate
        if (sure_gain := self._gain_beyond(_SURE_AT, candidate, self._defaults)) > self._sure_gain:
            self.winner, self.spare = candidate, spare
            self._sure_gain, self._last_progress = sure_gain, len(self.trials)

    def _gain_beyond(self, errors: float, candidate: Candidate, rival: Candidate) -> float:
        """Return how much a candidate beats a rival by, less this many standard errors."""
        found = Comparison.of(candidate.scores, rival.scores)
        errors *= 2 if found.splits == 1 else 1  # One split cannot show how noisy it is.
        return found.gain - errors * self._spread([found]) / math.sqrt(found.rows)

    def _spread(self, comparisons: Sequence[Comparison]) -> float:
        loss = mean_loss(self._defaults.scores)
        return row_spread(comparisons, loss if self.fitter.sign > 0 else 1 + loss)  # A perfect score is 1.

    def _record(self, candidate: Candidate, status: str) -> None:
        scores, sign, leader = candidate.scores, self.fitter.sign, self._leader.scores
        loss = mean_loss(leader) - Comparison.of(scores, leader).gain if scores else math.inf
        self._losses[frozenset(candidate.changes.items())] = loss
        self._sampler.tell(candidate.point, loss)
        if is_complete := status == "complete":
            self._complete.append(candidate)
        setting = ({"learning_rate": self._rate} if self._rate else {}) | dict(candidate.changes)
        by_split = {score.split.name: sign * score.loss for score in scores}
        self.trials.append(
            Trial(setting, status, sign * mean_loss(scores) if is_complete else None, by_split)
        )
        outcome = f"scores {sign * loss:.6g}" if is_complete else f"is {status}"
        logger.info(
            "Trial %d %s, with %s.", len(self.trials), outcome, dict(candidate.changes) or "the defaults"
        )

    def _seconds_left(self) -> float:
        """Return the time for more trials, which is what the winner's final fit does not need."""
        if math.isinf(left := self._deadline - time.monotonic()):
            return left
        rounds, most = self.final_rounds, _FINAL_SHARE * self._seconds
        if rounds.pace is None:  # A fit on all the rows takes several times as long as one on a sample.
            return left - max(most, _SLOWEST * (self.winner.scores[0].seconds or 0))
        ideal = rounds.lowest_rate(math.inf)
        wanted = 1.5 * rounds.pace * (rounds.needed(ideal) + rounds.patience(ideal))
        least = 2 * rounds.pace * rounds.needed(None)
        return left - min(wanted, max(most, least))
