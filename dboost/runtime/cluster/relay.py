"""Pre-merging replies among the workers, so that the bytes into the scheduler do not grow with the cluster.

Workers form a tree. Each passes a request on to its followers, and merges their replies with its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from dboost.training.protocol.partition import cut

FAN_IN = 4


@dataclass(frozen=True)
class Branch:
    address: str
    member_id: str
    followers: tuple["Branch", ...]


def branches(workers: Sequence[tuple[str, str]]) -> tuple[Branch, ...]:
    """Arrange workers, given by address and member id, into at most `FAN_IN` trees."""
    groups = (workers[group.start : group.stop] for group in cut(range(len(workers)), FAN_IN))
    return tuple(Branch(*leader, branches(followers)) for leader, *followers in groups)
