"""One small fit, and ways to interfere with it that need nothing but the public interface."""

import json

import dboost
from dboost.model.document import to_document
from tests.settings import PLAIN
from tests.tables import features_and

SPILLED = {"memory_limit": "1MiB"}


def fit(data, **keywords):
    """Undisturbed, this gives ``models["flag"]``."""
    return dboost.train(data, **features_and("flag") | PLAIN | {"valid": 0.2} | keywords)


def text_of(model):
    return json.dumps(to_document(model.ensemble))


def at_round(number, action):
    def callback(state):
        if state.round == number:
            action()

    return callback
