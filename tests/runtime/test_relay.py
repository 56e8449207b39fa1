"""Workers that pre-merge their replies give the same model, whichever of them is lost."""

import signal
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


@pytest.mark.parametrize(
    ("victim", "harm"),
    [(None, None), ("leader", signal.SIGKILL), ("follower", signal.SIGKILL), ("follower", signal.SIGSTOP)],
)
def test_pre_merging_changes_nothing(victim, harm, cluster, table, models, caplog):
    cluster.resize(WORKERS)
    harmed, timeout = [], 2 if harm == signal.SIGSTOP else 30
    names, relay, merged = (
        {address: name for name, address in cluster.workers.items()},
        ShardChannels.relay,
        [],
    )

    def disturbed(channels, members, *message):
        if victim and len(merged) == FATAL_RELAY:
            harmed.append(names[pick(victim, members)])
            cluster.signal(harmed[0], harm)
        replies = relay(channels, members, *message)
        merged.append(replies is not None)
        return replies

    try:
        with patch.object(ShardChannels, "relay", disturbed):
            model = fit(table, client=cluster.client, worker_timeout=timeout)
    finally:
        for name in harmed:
            cluster.kill(name)
    assert caplog.text.count("Its rows are rebuilt") == len(harmed)
    assert "cannot reach" not in caplog.text
    assert text_of(model) == text_of(models["flag"])
    assert merged[-1]
    assert [index for index, worked in enumerate(merged) if not worked] == ([FATAL_RELAY] if victim else [])
