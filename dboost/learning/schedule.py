"""A learning rate that changes from round to round. Rounds count from 1, and include those of an `init_model`."""

from dataclasses import replace

from dboost.errors import ParameterError
from dboost.kinds import NOT_NEGATIVE
from dboost.params import TreeParams


def rate_at(params: TreeParams, number: int) -> float:
    """Return the learning rate of a round. The last rate of a list holds for all later rounds."""
    rates = params.learning_rate
    return float(rates[min(number, len(rates)) - 1] if isinstance(rates, tuple) else rates)


def with_listed_rates(params: TreeParams, earlier_rounds: int) -> TreeParams:
    """Replace a function of the round by the list of its values, so that no model or checkpoint holds code."""
    if not callable(schedule := params.learning_rate):
        return params
    rates = []
    for number in range(1, earlier_rounds + params.n_estimators + 1):
        rate = schedule(number)
        try:
            rates.append(NOT_NEGATIVE.convert(rate))
        except (OverflowError, TypeError, ValueError):
            raise ParameterError(
                f"learning_rate gave {rate!r} for round {number}, which is not {NOT_NEGATIVE.expected}."
            ) from None
    return replace(params, learning_rate=rates)
