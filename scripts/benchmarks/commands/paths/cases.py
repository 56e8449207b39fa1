"""Each case is one job, done by dboost and by a peer with the same trees and threads."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import xgboost
import zarr
from scipy import sparse
from sklearn.base import clone

import dboost
from benchmarks.commands.objectives import learners
from benchmarks.commands.objectives.cases import CASES
from benchmarks.commands.objectives.learners import DEPTH, TREES, DBoost, LightGBM
from benchmarks.data import labels
from benchmarks.data.synthetic import SEEDS, TARGET, draw_frame
from benchmarks.data.workloads import PENALTIES
from benchmarks.local_cluster import THREADS

FEATURES = 28
WIDE_FEATURES, WIDE_TRAINING_ROWS = 1000, 2000
OURS = TREES | PENALTIES | {"colsample_bynode": 1.0}
THEIRS = learners.THEIRS | {"num_threads": THREADS}
BINARY = THEIRS | {"objective": "binary"}
PEER_SCRIPT = """
import sys, lightgbm, pandas
frame = pandas.read_parquet(sys.argv[1])
labels = frame.pop("label")
"""


@dataclass(frozen=True)
class Case:
    name: str
    ours: Callable[[], object]
    theirs: Callable[[], object]


class Cases:
    def __init__(self, rows: int, rounds: int, folder: Path) -> None:
        self.rounds, self.folder, self.random = rounds, folder, np.random.default_rng(SEEDS["test"])
        self.X, self.scores = draw_frame(self.random, rows, FEATURES)
        self.y = labels.two_classes(self.random, self.scores)
        self.frame, self.parquet = self.X.assign(**{TARGET: self.y}), str(folder / "table.parquet")
        self.frame.to_parquet(self.parquet)

    def __iter__(self) -> Iterator[Case]:
        for group in (
            self.objectives,
            self.options,
            self.metrics,
            self.sources,
            self.interfaces,
            self.predictions,
        ):
            yield from (Case(f"{group.__name__}: {name}", *jobs) for name, *jobs in group())

    def train(self, data: object, **keywords: object) -> dboost.Model:
        return dboost.train(data, TARGET, n_estimators=self.rounds, **OURS | keywords)

    def peer(self, data: lightgbm.Dataset, valid: tuple = (), **keywords: object) -> lightgbm.Booster:
        sets = [data.create_valid(*valid)] if valid else None
        record = [lightgbm.record_evaluation({})]
        return lightgbm.train(BINARY | keywords, data, self.rounds, valid_sets=sets, callbacks=record)

    def peer_on(self, frame: pd.DataFrame, valid: tuple = (), **keywords: object) -> lightgbm.Booster:
        return self.peer(lightgbm.Dataset(frame[self.X.columns], frame[TARGET]), valid, **keywords)

    def objectives(self) -> Iterator[tuple]:
        for name, case in CASES.items():
            if isinstance(case.peer, LightGBM):
                job = self.X, case.draw_labels(self.random, self.scores), self.rounds
                ours = DBoost(name, **case.keywords, n_threads=THREADS)
                yield name, partial(ours.fit, *job), partial(case.peer.on_threads(THREADS).fit, *job)

    def options(self) -> Iterator[tuple]:
        names, halves = list(self.X), [list(range(14)), list(range(14, FEATURES))]
        forest = {"boosting": "rf", "subsample": 0.63, "bagging_freq": 1}
        for name, ours, theirs in (
            ("monotone", {"monotone_constraints": dict.fromkeys(names[:4], 1)}, {"mc": [1] * 4 + [0] * 24}),
            ("interactions", {"interaction_constraints": [names[:14]]}, {"interaction_constraints": halves}),
            ("255 leaves", {"max_leaves": 255, "max_depth": None}, {"num_leaves": 255, "max_depth": -1}),
            ("half the rows", {"subsample": 0.5}, {"subsample": 0.5, "bagging_freq": 1}),
            ("by gradient", {"sampling": "gradient", "subsample": 0.3}, {"data_sample_strategy": "goss"}),
            ("half the columns", {"colsample_bytree": 0.5}, {"colsample_bytree": 0.5}),
            ("forest", {"boosting": "forest"}, forest),
        ):
            yield name, partial(self.train, self.frame, **ours), partial(self.peer_on, self.frame, **theirs)
        weights = self.random.uniform(0.5, 2, len(self.y))
        yield (
            "weights",
            partial(self.train, self.frame.assign(weight=weights), weight="weight"),
            lambda: self.peer(lightgbm.Dataset(self.X, self.y, weight=weights)),
        )

    def metrics(self) -> Iterator[tuple]:
        valid = self.frame[: len(self.y) // 4]
        spellings = {"log_loss": "binary_logloss", "accuracy": "binary_error"}
        for name in ("log_loss", "auc", "average_precision", "accuracy"):
            pair = valid[self.X.columns], valid[TARGET]
            yield (
                name,
                partial(self.train, self.frame, valid=valid, eval_metric=name),
                partial(self.peer_on, self.frame, pair, metric=spellings.get(name, name)),
            )

    def sources(self) -> Iterator[tuple]:
        csv, store = str(self.folder / "table.csv"), zarr.open_group(self.folder / "table.zarr")
        self.frame.to_csv(csv, index=False)
        for name, column in self.frame.items():
            store[name] = column.to_numpy()
        for name, path, read in (
            ("Parquet", self.parquet, pd.read_parquet),
            ("CSV", csv, partial(pd.read_csv, engine="pyarrow")),
            ("Zarr", self.folder / "table.zarr", lambda _: pd.DataFrame({x: store[x][:] for x in store})),
        ):
            yield name, partial(self.train, path), lambda path=path, read=read: self.peer_on(read(path))

    def interfaces(self) -> Iterator[tuple]:
        ours = dboost.DBoostClassifier(n_estimators=self.rounds, **OURS)
        theirs = lightgbm.LGBMClassifier(n_estimators=self.rounds, **THEIRS)
        matrix = sparse.random(len(self.y), 500, 0.01, "csr", np.float32, self.random)
        for name, X in {"frame": self.X, "array": np.ascontiguousarray(self.X), "sparse": matrix}.items():
            yield f"estimator, {name}", partial(ours.fit, X, self.y), partial(theirs.fit, X, self.y)
        yield (
            "cv",
            partial(dboost.cv, self.frame, TARGET, folds=3, n_estimators=self.rounds, **OURS),
            lambda: lightgbm.cv(BINARY, lightgbm.Dataset(self.X, self.y), self.rounds, nfold=3),
        )
        flags = [
            f"--{name.replace('_', '-')}={x}" for name, x in (OURS | {"n_estimators": self.rounds}).items()
        ]
        model, script = (
            self.folder / "model",
            f"lightgbm.train({BINARY}, lightgbm.Dataset(frame, labels), {self.rounds})",
        )
        yield (
            "train command",
            partial(
                _python, "-m", "dboost", "train", self.parquet, "--target", TARGET, "--out", model, *flags
            ),
            partial(
                _python, "-c", f"{PEER_SCRIPT}{script}.save_model(sys.argv[2])", self.parquet, f"{model}.txt"
            ),
        )

    def predictions(self) -> Iterator[tuple]:
        """The peer for predictions is XGBoost, which predicts faster than LightGBM."""
        peer = xgboost.XGBClassifier(
            n_estimators=self.rounds, max_depth=DEPTH, learning_rate=TREES["learning_rate"]
        )
        ours, theirs = cache(lambda: self.train(self.frame)), cache(lambda: peer.fit(self.X, self.y))
        for name, X in {"array": np.ascontiguousarray(self.X), "frame": self.X}.items():
            yield name, lambda X=X: ours().predict_proba(X), lambda X=X: theirs().predict_proba(X)
        # XGBoost predicts a single row fastest on one thread.
        row, serial = self.X[:1], cache(lambda: deepcopy(theirs()).set_params(n_jobs=1))
        yield "one row of a frame", lambda: ours().predict_proba(row), lambda: serial().predict_proba(row)
        yield "wide frame", *self._wide_predictions(clone(peer))

        def peer_files() -> None:
            chances = theirs().predict_proba(pd.read_parquet(self.parquet, columns=list(self.X)))
            pd.DataFrame(chances, columns=["no", "yes"]).to_parquet(self.folder / "theirs.parquet")

        yield (
            "Parquet to Parquet",
            lambda: dboost.predict(ours(), self.parquet, self.folder / "ours"),
            peer_files,
        )

    def _wide_predictions(self, peer: xgboost.XGBClassifier) -> tuple[Callable[[], object], ...]:
        """Predict on a tenth of the rows. The models learn from only a few, because training is not timed."""
        X, scores = draw_frame(self.random, len(self.y) // 10, WIDE_FEATURES)
        few, y = X[:WIDE_TRAINING_ROWS], labels.two_classes(self.random, scores[:WIDE_TRAINING_ROWS])
        ours, theirs = cache(lambda: self.train(few.assign(**{TARGET: y}))), cache(lambda: peer.fit(few, y))
        return lambda: ours().predict_proba(X), lambda: theirs().predict_proba(X)


def _python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
