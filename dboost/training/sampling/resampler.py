"""The reducer's side of a copied sample: when it is drawn, how large it is, and what the training loss is."""

from fractions import Fraction

from dboost.learning.merging import ExactSum
from dboost.learning.sampling import MOST_SHARE, RowSampler, SamplePlan
from dboost.model.samples import Sample
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.messages import RoundReply
from dboost.training.protocol.requests import Shards
from dboost.training.sampling.requests import Drawn, DrawSample, SetRowsAside, TakeAllRows

_CHECK_ROWS = 2**17
_LEAST_CARRY_OVER = 0.65  # A sample grows if all the rows gain less than this share of what it has gained.
# A sample is drawn again if its size is off by this factor. A share that the user gave is kept more closely.
_MOST_MISS, _MOST_MISS_IF_GIVEN = 1.5, 1.03


class Resampler:
    """Keeps the shards' sample fresh. Shares are of the `learnt_rows`, which have weight and are not held out."""

    def __init__(self, shards: Shards, spec: FitSpec, plan: SamplePlan, learnt_rows: int) -> None:
        self._shards, self._plan, self._seed = shards, plan, spec.params.random_state
        self._first_share = plan.first_share * (spec.rows / learnt_rows if plan.grows else 1)
        self._check_share = min(1.0, _CHECK_ROWS / learnt_rows)
        self.sample: Sample | None = None
        """The sample that trees now grow on. Its share is 1 once an automatic one has outgrown the table."""
        self._drawn: Drawn | None = None
        """What the last draw found. This is None unless the rows are set aside."""
        self._last_reply = RoundReply()

    def is_due(self, finished: int) -> bool:
        """Whether the round after `finished` needs a new sample."""
        return self.sample is None or (self._drawn is not None and finished % self._plan.every == 0)

    def renew(self, finished: int) -> None:
        number, before = finished + 1, self._drawn
        if self.sample is None or before is None:
            self.begin_with(Sample(number, self._first_share, None))
            return
        # A pass draws while it computes the gradients, so its chances follow the sizes that the last one counted.
        share = self.sample.share
        drawn = self._draw(self._sized(number, share, before))
        if self._plan.grows and not self._carries_over(before, drawn):
            self._grow(number, 2 * share, drawn)
        elif self._misses_size(share, drawn):
            self._draw(self._sized(number, share, drawn))

    def begin_with(self, sample: Sample) -> None:
        """Draw a fit's first sample, or a checkpoint's last. The scores must be those before its first round."""
        if self._is_too_large(sample.share):
            self.sample = Sample(sample.first_round, 1.0, None)
            return
        self._shards.ask(SetRowsAside())
        drawn = self._draw(sample)
        if sample.certain_size is None and drawn.sizes is not None:  # That pass has only counted the sizes.
            self._draw(self._sized(sample.first_round, sample.share, drawn))

    def unrecorded_sample(self, first: int, finished: int) -> Sample:
        """Return the sample of round `finished`, in a fit of the first release that began after round `first`."""
        before = max(first, (finished - 1) // self._plan.every * self._plan.every)
        return Sample(before + 1, self._first_share, None)

    def note(self, reply: RoundReply) -> None:
        """Take note of the losses after a round."""
        self._last_reply = reply

    def training_loss(self) -> ExactSum:
        """Estimate the weighted sum of the losses of all training rows.

        It was exact when the sample was drawn, and has since changed as that of the check rows has.
        """
        if self._drawn is None:
            return self._last_reply.loss or ExactSum()
        exact, then, now = self._drawn.loss, self._drawn.check_loss, self._last_reply.check_loss or ExactSum()
        is_finite = exact.finite and then.finite and now.finite
        if now.units >= 0 and 0 < exact.units // 2 <= then.units:  # As a ratio, the estimate stays positive.
            return ExactSum(exact.units * now.units // then.units, is_finite)
        return ExactSum(exact.units + now.units - then.units, is_finite)

    def _sized(self, number: int, share: float, last: Drawn) -> Sample:
        """Describe the sample that would have this share of the rows, at the gradients of the `last` draw."""
        sampler = RowSampler(self._plan.method, share)
        return Sample(number, share, None if last.sizes is None else sampler.certain_size(last.sizes))

    def _draw(self, sample: Sample) -> Drawn:
        sampler = RowSampler(self._plan.method, sample.share, self._seed)
        request = DrawSample(sampler, sample.first_round, sample.certain_size, self._check_share)
        self.sample, self._drawn = sample, self._shards.ask(request)
        return self._drawn

    def _grow(self, number: int, share: float, last: Drawn) -> None:
        if self._is_too_large(share):
            self._shards.ask(TakeAllRows())
            self.sample, self._drawn = Sample(number, 1.0, None), None
        else:
            self._draw(self._sized(number, share, last))

    def _is_too_large(self, share: float) -> bool:
        return self._plan.grows and share > MOST_SHARE

    def _misses_size(self, share: float, drawn: Drawn) -> bool:
        if drawn.sizes is None:
            return False
        expected = share * int(drawn.sizes.sum())
        miss = _MOST_MISS if self._plan.grows else _MOST_MISS_IF_GIVEN
        return not expected / miss <= drawn.sample_rows <= expected * miss

    def _carries_over(self, before: Drawn, after: Drawn) -> bool:
        """Whether the last sample's trees did nearly as much for all the rows as for the sample."""
        of_all = after.loss.units - before.loss.units
        of_sample = (self._last_reply.loss or ExactSum()).units - before.sample_loss.units
        return of_sample != 0 and Fraction(of_all, of_sample) >= _LEAST_CARRY_OVER
