"""The scikit-learn ranker."""

from typing import Any, Self

from dboost.errors import ParameterError
from dboost.estimators.base import DBoostEstimator


class DBoostRanker(DBoostEstimator):
    """Gradient-boosted trees that order the rows of each query, by default with lambdarank."""

    _objective = "lambdarank"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        eval_set: Any = None,
        *,
        group: Any = None,
        qid: Any = None,
        offset: Any = None,
        eval_sample_weight: Any = None,
        eval_group: Any = None,
        eval_qid: Any = None,
        eval_offset: Any = None,
    ) -> Self:
        """`group`, or `qid`, is each row's query id, in any order. `eval_set` is (X, y) or a list of such.

        Where it is a list, so are the other `eval_` arguments.
        """
        sides = {"target": y, "weight": sample_weight, "offset": offset, "group": _queries(group, qid)}
        eval_queries = None if eval_set is None else _queries(eval_group, eval_qid, "eval_")
        eval_sides = {"weight": eval_sample_weight, "offset": eval_offset, "group": eval_queries}
        return self._fit(X, sides, eval_set, eval_sides)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        group: Any = None,
        qid: Any = None,
        offset: Any = None,
    ) -> float:
        """Return the mean NDCG of the queries."""
        sides = {"target": y, "weight": sample_weight, "offset": offset, "group": _queries(group, qid)}
        return self._evaluate("ndcg", X, sides)


def _queries(group: Any, qid: Any, prefix: str = "") -> Any:
    if (group is None) == (qid is None):
        raise ParameterError(f"Give one query id a row, as either {prefix}group= or {prefix}qid=.")
    return qid if group is None else group
