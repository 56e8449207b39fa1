"""Prepared data that outlives its process: the bins as Parquet, and the summary of the columns.

Both are used only while the source, the columns' parameters and the format's version are what they were.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.errors import DataError, ModelError, ParameterError
from dboost.kernels.jit import Array
from dboost.learning.merging import ExactSum, Largest
from dboost.learning.moments import Moments
from dboost.learning.scratch import Scratch
from dboost.learning.sketch import Distinct
from dboost.model.document import read_encoding, write_encoding
from dboost.model.values import arrow_of, to_numpy
from dboost.params import ColumnParams
from dboost.storage.locations import Location
from dboost.storage.outputs.folders import Draft, Files, check_apart, drafting
from dboost.storage.outputs.footprint import Footprint
from dboost.storage.sealed import Seal, digest_of
from dboost.storage.sources import open_source
from dboost.storage.sources.core.joined import JoinedSource
from dboost.training.dataset.converters import Bins, Fields, NumberedBatch
from dboost.training.dataset.labels import LabelRange, LabelSummary, TargetSummary, Weights
from dboost.training.dataset.sketch import TableSummary
from dboost.training.driver.preparation import Preparation
from dboost.training.protocol.bin_layout import BinnedFeature
from dboost.training.protocol.partition import TRAIN, NumberedBatches, Partition
from dboost.training.protocol.requests import Request, not_replayed
from dboost.training.protocol.source import Source
from dboost.training.worker.shard import Shard

# Raise the version when the same source and parameters come to give other bins or findings.
_SEAL, _STEM = Seal("dboost-prepared", 1), "bins"
# Every key of version 1 holds this text and these parameters, in this order.
_KEY_PREFIX = "0.1.0"
_KEY_FIELDS = (
    "target",
    "features",
    "exclude",
    "categorical",
    "weight",
    "offset",
    "group",
    "time",
    "max_bins",
)


class KeptBins:
    """Reads the kept bins back. Each uint64 column holds the one-byte bins of eight features."""

    def __init__(self, features: int) -> None:
        self._features = features
        self.columns = [f"dboost bins {word}" for word in range(-(-features // 8))]
        self.fields: Fields = [("bins", "u1", (features,))]

    def convert(self, rows: NumberedBatch, out: Array, scratch: Scratch) -> None:
        words = np.stack([to_numpy(rows.batch[name]) for name in self.columns], axis=1)
        out["bins"] = words.view(np.uint8)[:, : self._features]


@dataclass(frozen=True)
class WriteBins(Request[Files], replay=not_replayed):
    features: tuple[BinnedFeature, ...]
    draft: Draft

    def answer(self, shard: Shard) -> Files | None:
        bins, names = Bins(self.features), KeptBins(len(self.features)).columns
        dtype = np.dtype([("bins", "u1", (8 * len(names),))])

        def convert(
            partition: Partition, batches: NumberedBatches, scratch: Scratch
        ) -> Iterator[pa.RecordBatch]:
            for row, batch in batches:
                records = np.zeros(batch.num_rows, dtype)
                numbered = NumberedBatch(partition, range(row, row + batch.num_rows), batch)
                bins.convert(numbered, records, scratch)
                words = records["bins"].view(np.uint64).T
                yield pa.RecordBatch.from_arrays(list(map(arrow_of, words)), names)

        def write(partition: Partition, batches: NumberedBatches, scratch: Scratch) -> Files:
            binned = convert(partition, batches, scratch)
            return self.draft.write(partition.first_row, binned, use_dictionary=False)

        return shard.scan(shard.parts_of(TRAIN), bins.columns, write)


class KeptFolder:
    def __init__(self, folder: Location, source: Source, columns: ColumnParams, storage_options: Any) -> None:
        if source.fingerprint is None:
            raise ParameterError(
                f"keep needs Parquet or Zarr files, whose changes can be seen, not {source.name}."
            )
        self._folder, self._source, self._options = folder, source, storage_options
        self._manifest = folder.child(f"_{_STEM}.json")
        self._key = _key(source.fingerprint, columns)
        self.findings: TableSummary | None = None
        """This stays None if nothing is kept, or if what is kept is stale or damaged."""
        with suppress(DataError, ModelError):
            manifest = _SEAL.read(self._manifest)
            if manifest and (manifest["key"], manifest["files"]) == (self._key, self._open().fingerprint):
                # The first release also kept the hidden columns of a Delta table.
                has_all_columns = manifest["checksums"].keys() <= {column.name for column in source.columns}
                self.findings = _read_findings(manifest) if has_all_columns else None

    def check_apart(self, footprint: Footprint) -> None:
        """Refuse a folder among the job's data. From then on, the folder is itself data of the job."""
        check_apart(self._folder, _STEM, footprint)
        footprint.stores.append(self._folder.name)

    def attach(self, data: Preparation) -> None:
        """Write the bins if they are not there, and have pages made from them."""
        if self.findings is None:
            with drafting(self._folder, _STEM) as draft:
                files = data.runner.ask(WriteBins(data.layout.features, draft))
                # The manifest replaces an empty file, and so gets the permissions of the others.
                draft.publish(files, empty_files=[self._manifest.base_name])
            identity = {"key": self._key, "files": self._open().fingerprint}
            _SEAL.write(self._manifest, identity | _write_findings(data.findings))
        data.take_bins_from(JoinedSource.of([self._source, self._open()]), KeptBins(len(data.layout)))

    def _open(self) -> Source:
        return open_source(self._folder.url, self._options)


def _key(fingerprint: str, columns: ColumnParams) -> str:
    """Digest what the bins depend on. A parameter that a later release adds counts only if it is set."""
    values, defaults = asdict(columns), asdict(type(columns)())
    added = sorted(name for name in values if name not in _KEY_FIELDS and values[name] != defaults[name])
    return digest_of([_KEY_PREFIX, fingerprint, {name: values[name] for name in (*_KEY_FIELDS, *added)}])


def _write_findings(findings: TableSummary) -> dict[str, Any]:
    labels = findings.labels
    return {
        "rows": labels.rows,
        "distinct": [labels.distinct.keys.tolist(), labels.distinct.values.tolist()],
        "extent": labels.labels and [extreme.value for extreme in labels.labels],
        "weights": [labels.weights.heaviest.value, *labels.weights[1:]],
        **({"targets": list(map(_write_target, labels.targets))} if labels.targets else {}),
        "features": [[write_encoding(x.encoding, {}), x.thresholds.tolist()] for x in findings.features],
        "cardinalities": findings.cardinalities,
        "checksums": findings.checksums,
    }


def _write_target(target: TargetSummary) -> list[Any]:
    rows, total, squares = target.moments
    label_range = [extreme.value for extreme in target.label_range]
    return [label_range, rows, hex(total.units), hex(squares.units), target.other_values]


def _read_target(fields: list[Any]) -> TargetSummary:
    label_range, rows, total, squares, other_values = fields
    moments = Moments(rows, ExactSum(int(total, 16)), ExactSum(int(squares, 16)))
    return TargetSummary(LabelRange(*map(Largest, label_range)), moments, other_values)


def _read_findings(fields: dict[str, Any]) -> TableSummary:
    (keys, values), (heaviest, *counts) = fields["distinct"], fields["weights"]
    labels = LabelSummary(
        fields["rows"],
        Distinct(np.array(keys, np.uint64), np.array(values, object)),
        fields["extent"] and LabelRange(*map(Largest, fields["extent"])),
        Weights(Largest(heaviest), *counts),
        tuple(map(_read_target, fields.get("targets", ()))),
    )
    features = [
        BinnedFeature(read_encoding(x, []), np.array(edges, float)) for x, edges in fields["features"]
    ]
    return TableSummary(labels, features, fields["cardinalities"], fields["checksums"])
