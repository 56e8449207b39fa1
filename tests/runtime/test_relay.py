"""Workers that pre-merge their replies give the same model, whichever of them is lost."""

from unittest.mock import patch

import pytest

from dboost.runtime.cluster.relay import branches
from dboost.runtime.cluster.shard_channels import ShardChannels
from tests.disturbing import fit, text_of

WORKERS = 7
FATAL_RELAY = 6


def pick(role, members):
    trees = branches(sorted((member.address, member.id) for member in members))
    leader = next(tree for tree in trees if tree.followers)
    return (leader if role == "leader" else leader.followers[0]).address


@pytest.mark.parametrize("victim", [None, "leader", "follower"])
def test_pre_merging_changes_nothing(victim, cluster, table, models):
    cluster.resize(WORKERS)
    names, relay, merged = (
        {address: name for name, address in cluster.workers.items()},
        ShardChannels.relay,
        [],
    )

    def disturbed(channels, members, *message):
        if victim and len(merged) == FATAL_RELAY:
            cluster.kill(names[pick(victim, members)])
        replies = relay(channels, members, *message)
        merged.append(replies is not None)
        return replies

    with patch.object(ShardChannels, "relay", disturbed):
        model = fit(table, client=cluster.client)
    assert text_of(model) == text_of(models["flag"])
    assert merged[-1]
    assert [index for index, worked in enumerate(merged) if not worked] == ([FATAL_RELAY] if victim else [])
