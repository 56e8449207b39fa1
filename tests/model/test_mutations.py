"""A mutated model or checkpoint file gives a model that works, or a DBoostError."""

import json
import math
from contextlib import suppress
from random import Random

import pytest

import dboost
from dboost.model.document import to_document
from tests.disturbing import fit, text_of

JOBS = {
    "statistics": {"target": "grade", "categorical": "moment", "weight": "weight"},
    "binary": {"offset": "noise", "features": ["level", "colour"]},
    "quantile": {"target": "amount", "quantile": [0.2, 0.8]},
}
ODD_VALUES = [
    *[None, True, 0, -1, 1, 2, 0.5, 2**31, 2**64, 10**400, 1e308, -1e308, math.nan, math.inf],
    *["", "level", "colour", "forest", "softmax", "multiclass", "categories", "text", "-1", "\ud800"],
    *[[], [[]], [0], [1, 2], ["a", "b"], [None, None], {}, {"a": 1}],
]
SEEDS = range(400)


def with_a_field_changed(document, random):
    """Walks down from the root, so that the many numbers of the trees do not crowd out the other fields."""
    parent = document
    while True:
        key = random.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (isinstance(parent[key], dict | list) and parent[key]) or random.random() < 0.2:
            break
        parent = parent[key]
    if (draw := random.random()) < 0.15:
        del parent[key]
    elif draw < 0.25 and isinstance(parent, list):
        parent.append(parent[key])
    else:
        parent[key] = random.choice(ODD_VALUES)
    return document


def with_bytes_changed(content, random):
    start = random.randrange(len(content))
    stop = random.choice([start, start + 1, start + 20, len(content)])
    return content[:start] + random.choice([b"", b"7", b"-", random.randbytes(1)]) + content[stop:]


def mutated(content, random):
    if random.random() < 0.2:
        return with_bytes_changed(content, random)
    return json.dumps(with_a_field_changed(json.loads(content), random)).encode()


def use(model, rows, folder):
    """Data can be at odds with a valid model, as when a mutation renames a column. Saving cannot fail."""
    for work in (
        lambda: model.predict(rows),
        lambda: dboost.evaluate(model, rows, n_threads=1),
        lambda: dboost.predict(model, rows, folder / "scores", n_threads=1),
    ):
        with suppress(dboost.DBoostError):
            work()
    assert set(model.feature_importances()) == set(model.feature_names)
    model.save(folder / "again.json")
    assert text_of(dboost.load(folder / "again.json")) == text_of(model)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("job", JOBS)
def test_mutated_models(job, table, tmp_path):
    """As version 1, which has no digest to stop the mutations before the checks of each field."""
    document = to_document(fit(table, **JOBS[job], n_estimators=2).ensemble) | {"version": 1}
    text, path, valid = json.dumps(document), tmp_path / "model.json", 0
    for seed in SEEDS:
        path.write_bytes(mutated(text.encode(), Random(f"{job} {seed}")))
        try:
            model = dboost.load(path)
        except dboost.DBoostError:
            continue
        use(model, table[:200], tmp_path)
        valid += 1
    assert 0 < valid < len(SEEDS)


def test_mutated_checkpoints(table, tmp_path):
    keywords = {"data": table[:600], "n_estimators": 3, "early_stopping_rounds": 2, "n_threads": 1}
    expected, path = text_of(fit(**keywords)), tmp_path / "checkpoint.json"
    fit(**keywords, checkpoint=tmp_path, callbacks=[lambda state: state.round == 2])
    content = path.read_bytes()
    for seed in SEEDS[:100]:
        path.write_bytes(mutated(content, Random(seed)))
        with suppress(dboost.DBoostError):
            assert text_of(fit(**keywords, checkpoint=tmp_path)) == expected
