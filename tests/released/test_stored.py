"""What users stored with the first release opens whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import dboost
from dboost.model.links import INVERSE_LINKS, MULTI_LABEL, RATE
from dboost.storage.sources.parquet.reader import ParquetPiece
from dboost.training.dataset.summaries import Summarise
from tests.released import calls


@pytest.fixture
def outputs(tmp_path, monkeypatch):
    """What the first release predicted. The test runs in a copy of the stored files."""
    monkeypatch.chdir(shutil.copytree(calls.STORED, tmp_path / "stored"))
    with np.load("outputs.npz") as arrays:
        return dict(arrays)


def test_the_stored_models_cover_every_link_and_kind_of_feature():
    documents = [json.loads(path.read_text()) for path in (calls.STORED / "models").iterdir()]
    assert {document["link"] for document in documents} == set(INVERSE_LINKS) - {MULTI_LABEL, RATE}
    kinds = {(x["kind"], len(x["columns"])) for document in documents for x in document["features"]}
    assert kinds == {("numbers", 1), ("categories", 1), ("statistic", 1), ("statistic", 2)}


@pytest.mark.parametrize("name", calls.MODELS)
def test_a_model_predicts_the_same_bits_also_after_it_is_saved_again(name, outputs):
    (model := dboost.load(f"models/{name}.json")).save("again.json")
    for opened in (model, dboost.load("again.json")):
        np.testing.assert_array_equal(calls.outputs_of(opened), outputs[f"model {name}"])


@pytest.mark.parametrize("name", calls.CHECKPOINTS)
def test_a_checkpoint_resumes_with_its_trees_and_parameters(name, outputs):
    saved = json.loads(Path(f"checkpoints/{name}/checkpoint.json").read_text())["content"]["model"]
    Path("saved.json").write_text(json.dumps(saved))
    rounds = []
    model = dboost.train(
        calls.DATA,
        checkpoint=f"checkpoints/{name}",
        callbacks=[lambda state: rounds.append(state.round)],
        **calls.CHECKPOINTS[name],
    )
    assert rounds == list(range(calls.INTERRUPTED_AFTER + 1, 10))
    assert saved["parameters"].items() <= dict(model.parameters).items()
    earlier = dboost.load("saved.json")
    for ours, theirs in zip(model.ensemble.rounds, earlier.ensemble.rounds, strict=False):
        np.testing.assert_array_equal(ours[0].nodes, theirs[0].nodes)
    for dataset, metrics in earlier.history.items():
        for metric, scores in metrics.items():
            assert model.history[dataset][metric][: len(scores)] == scores
    if name == "numbers":
        np.testing.assert_array_equal(calls.outputs_of(model), outputs[f"checkpoint {name}"])
    # The training loss would jump if the rows now saw their own labels through the stored statistics.
    (losses,) = model.history["train"].values()
    before, after = -np.diff(losses[calls.INTERRUPTED_AFTER - 2 : calls.INTERRUPTED_AFTER + 1])
    assert 0.3 * before < after < 2 * before


def test_a_released_checkpoint_can_be_interrupted_again(outputs):
    def interrupt(state):
        if state.round == calls.INTERRUPTED_AFTER + 2:
            raise KeyboardInterrupt

    keywords = calls.CHECKPOINTS["statistics"]
    shutil.copytree("checkpoints/statistics", "twice")
    with pytest.raises(KeyboardInterrupt):
        dboost.train(calls.DATA, checkpoint="twice", callbacks=[interrupt], **keywords)
    once, twice = (
        dboost.train(calls.DATA, checkpoint=x, **keywords) for x in ("checkpoints/statistics", "twice")
    )
    np.testing.assert_array_equal(calls.outputs_of(twice), calls.outputs_of(once))


def test_kept_data_is_used_without_summarising_the_source_again(outputs, monkeypatch):
    calls.set_modification_times()
    monkeypatch.setattr(ParquetPiece, "name", calls.name_without_folder)
    monkeypatch.delattr(Summarise, "answer")
    np.testing.assert_array_equal(calls.outputs_of(calls.train_on_kept_data()), outputs["kept"])
