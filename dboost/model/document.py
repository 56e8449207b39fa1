"""An ensemble as a JSON document, and back. docs/model-format.md describes the fields.

Reading checks everything that a kernel relies on, so a damaged file is an error and never a crash.
"""

import base64
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np

from dboost.errors import DBoostError, ModelError
from dboost.kernels.jit import Array
from dboost.model.calendar_parts import PARTS
from dboost.model.encodings import CalendarPart, Categories, Encoding, Numbers, Statistic
from dboost.model.ensemble import Ensemble, Target
from dboost.model.input_types import INTEGER_TYPES, InputType
from dboost.model.links import INVERSE_LINKS, class_count
from dboost.model.origin import Origin
from dboost.model.tree import TREE_NODE, Tree
from dboost.model.values import Family, json_values
from dboost.model.vocabulary import Vocabulary
from dboost.model.zones import Zone
from dboost.version import __version__

FORMAT, VERSION = "dboost-model", 2
Json = dict[str, Any]

_PLAIN_INPUT = InputType()
_SEVERAL_TARGETS = ("more_targets", "means", "spreads")
_SPLIT_FIELDS, _NODE_FIELDS = ("feature", "threshold", "gain"), ("left", "value", "cover", "count")


def to_document(ensemble: Ensemble) -> Json:
    target = ensemble.target
    tables: dict[str, int] = {}
    features = [write_encoding(encoding, tables) for encoding in ensemble.encodings]
    return {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "parameters": dict(ensemble.parameters),
        "origin": ensemble.origin and _write_origin(ensemble.origin),
        "setup": dict(ensemble.setup),
        "target": {
            "column": target.column,
            "weight": target.weight,
            **(
                {} if target.event is None else {"event": target.event, "has_durations": target.has_durations}
            ),
            "offset": target.offset,
            "group": target.group,
            **({"more_labels": target.more_labels} if target.more_labels else {}),
            "classes": _write_vocabulary(target.classes),
            **{name: getattr(target, name) for name in _SEVERAL_TARGETS if target.more_targets},
        },
        "inputs": [
            {"name": name, "holds": str(family), **_write_input_type(ensemble.input_type(name))}
            for name, family in ensemble.inputs.items()
        ],
        "features": features,
        "tables": list(tables),
        **_write_categories(ensemble.encodings, features),
        "link": ensemble.link,
        "base_score": ensemble.base_score.tolist(),
        "best_iteration": ensemble.best_iteration,
        "history": {
            dataset: {
                name: [x if math.isfinite(x) else None for x in scores] for name, scores in metrics.items()
            }
            for dataset, metrics in ensemble.history.items()
        },
        "rounds": [[_write_tree(tree) for tree in trees] for trees in ensemble.rounds],
    }


def check_format(document: Any, name: str) -> None:
    """Raise unless this dboost reads such documents. `name` is what errors call the document."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ModelError(f"{name} is not a dboost model.")
    if document.get("version") not in range(1, VERSION + 1):
        raise ModelError(
            f"{name} has format version {document.get('version')!r}, and this dboost reads up to "
            f"{VERSION}. Upgrade dboost."
        )


def from_document(document: Any, name: str) -> Ensemble:
    check_format(document, name)
    with reporting_damage(name):
        return _check(_read_ensemble(document))


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    """Turn whatever goes wrong in reading a model's fields into an error that names its file."""
    try:
        yield
    except DBoostError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"{name} is damaged: {type(error).__name__}: {error}") from None


def _require(condition: Any, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def _vector(values: Any, dtype: Any) -> Array:
    vector: Array = np.array(values, dtype)
    _require(vector.ndim == 1 and np.isfinite(vector).all(), "a list holds something other than numbers")
    return vector


def _read_ensemble(document: Json) -> Ensemble:
    tables = [_checked_vocabulary(_read_binary(keys, "<u8"), None) for keys in document["tables"]]
    target = document["target"]
    categories = {
        int(table): json.dumps(x, allow_nan=False) for table, x in document.get("categories", {}).items()
    }
    encodings = tuple(read_encoding(feature, tables, categories) for feature in document["features"])
    return Ensemble(
        inputs={column["name"]: Family(column["holds"]) for column in document["inputs"]},
        encodings=encodings,
        target=Target(
            target["column"],
            _read_vocabulary(target["classes"]),
            target["weight"],
            target["offset"],
            target["group"],
            tuple(target.get("more_labels", ())),
            more_targets=tuple(target.get("more_targets", ())),
            means=tuple(_vector(target.get("means", ()), np.float64).tolist()),
            spreads=tuple(_vector(target.get("spreads", ()), np.float64).tolist()),
            event=target.get("event"),
            has_durations=bool(target.get("has_durations")),
        ),
        link=document["link"],
        base_score=_vector(document["base_score"], np.float64),
        rounds=tuple(tuple(_read_tree(tree, encodings) for tree in trees) for trees in document["rounds"]),
        best_iteration=document["best_iteration"],
        history={
            dataset: {name: [math.nan if x is None else float(x) for x in xs] for name, xs in metrics.items()}
            for dataset, metrics in document["history"].items()
        },
        parameters=dict(document["parameters"]),
        origin=_read_origin(document.get("origin")),
        setup=dict(document.get("setup", {})),
        input_types={
            column["name"]: found
            for column in document["inputs"]
            if (found := _read_input_type(column)) != _PLAIN_INPUT
        },
    )


def _write_input_type(input_type: InputType) -> Json:
    return {key: value for key, value in vars(input_type).items() if value != getattr(_PLAIN_INPUT, key)}


def _read_input_type(fields: Json) -> InputType:
    found = InputType(**{key: fields[key] for key in vars(_PLAIN_INPUT) if key in fields})
    switches = {
        found.has_zone,
        found.sparse,
        found.sparse_with_nan,
        found.absent_is_missing,
        found.holds_codes,
    }
    _require(
        found.integer_type in INTEGER_TYPES and switches <= {None, False, True}, "an input's type is unknown"
    )
    return found


def _write_origin(origin: Origin) -> Json:
    return {name: value for name, value in asdict(origin).items() if value is not None}


def _read_origin(fields: Json | None) -> Origin | None:
    if fields is None:
        return None
    _require_savable(fields)
    kinds = {"where": str, "valid_where": str, "version": int, "now": str}
    selection = {name: kind(fields[name]) for name, kind in kinds.items() if fields.get(name) is not None}
    return Origin(
        int(fields["rows"]), str(fields["fingerprint"]), dict(fields["versions"].items()), **selection
    )


def _check(ensemble: Ensemble) -> Ensemble:
    best, target = ensemble.best_iteration, ensemble.target
    _require(isinstance(best, int) and 1 <= best <= len(ensemble.rounds), "best_iteration is not a round")
    _require(ensemble.outputs > 0 and ensemble.link in INVERSE_LINKS, "the link is unknown")
    _require(all(_is_whole(trees, ensemble.outputs) for trees in ensemble.rounds), "a round lacks a tree")
    _require(all(isinstance(name, str) for name in [*target.columns, *ensemble.inputs]), "a name is not text")
    lengths = {len(scores) for metrics in ensemble.history.values() for scores in metrics.values()}
    _require(lengths <= {len(ensemble.rounds)}, "the history does not have one score a round")
    _require(ensemble.encodings, "there are no features")
    for encoding in ensemble.encodings:
        families = {ensemble.inputs[column] for column in encoding.columns}
        _require(
            families and not (isinstance(encoding, Numbers) and Family.TEXT in families), "a type is wrong"
        )
        _require(not isinstance(encoding, CalendarPart) or families == {Family.INSTANT}, "a type is wrong")
    _check_outputs(ensemble)
    _require_savable([ensemble.parameters, ensemble.setup, target.columns, list(ensemble.inputs)])
    return ensemble


def _is_whole(trees: Sequence[Tree], outputs: int) -> bool:
    """Whether a round has one tree for each output, or only trees whose leaves have a value for each."""
    widths = [None if tree.vectors is None else tree.vectors.shape[1] for tree in trees]
    return widths == [None] * outputs or set(widths) == {outputs}


def _check_outputs(ensemble: Ensemble) -> None:
    classes, labels = class_count(ensemble.link, ensemble.outputs), ensemble.classes
    _require(labels is None if classes is None else np.shape(labels) == (classes,), "the classes do not fit")  # type: ignore[arg-type]
    if (target := ensemble.target).more_targets:
        counts = {len(set(target.names)), len(target.names), len(target.means), len(target.spreads)}
        is_whole = counts == {ensemble.outputs} and labels is None
        _require(is_whole and min(target.spreads) > 0, "the targets do not fit")
    if labels is not None and labels.dtype == object:
        _require(all(isinstance(label, str) for label in labels), "the classes are not of one type")
    if ensemble.parameters.get("objective") == "aft":
        settings = ensemble.parameters["aft_scale"], ensemble.parameters["aft_zero_time"]
        _require(min(settings) > 0 and ensemble.target.event is not None, "the survival curves are undefined")
    if ensemble.parameters.get("objective") == "quantile":
        _require(len(ensemble.parameters["quantile"]) == ensemble.outputs, "the quantiles do not fit")


def _require_savable(value: Any) -> None:
    """Refuse NaN, infinity and half a surrogate pair, which Python reads from JSON but cannot write back."""
    json.dumps(value, allow_nan=False, ensure_ascii=False).encode()


def _write_vocabulary(vocabulary: Vocabulary | None) -> Json | None:
    if vocabulary is None:
        return None
    values = vocabulary.values
    return {"keys": vocabulary.keys.tolist(), "values": None if values is None else json_values(values)}


def _read_vocabulary(fields: Json | None) -> Vocabulary | None:
    return (
        None if fields is None else _checked_vocabulary(_vector(fields["keys"], np.uint64), fields["values"])
    )


def _checked_vocabulary(keys: Array, values: Any) -> Vocabulary:
    _require(keys.all() and np.diff(np.sort(keys)).all(), "a key is zero or repeated")
    _require(values is None or len(values) == len(keys), "keys and values differ in number")
    _require_savable(values)
    return Vocabulary(keys, None if values is None else tuple(values))


def _write_binary(values: Array, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def _read_binary(text: str, dtype: str) -> Array:
    return _vector(np.frombuffer(base64.b64decode(text, validate=True), dtype), dtype)


def write_encoding(encoding: Encoding, tables: dict[str, int]) -> Json:
    """Describe a feature. Large vocabularies are added to `tables`, where features with equal keys share one."""
    if isinstance(encoding, Categories):
        return {
            "kind": "categories",
            "columns": encoding.columns,
            **(_write_vocabulary(encoding.vocabulary) or {}),
            **({} if encoding.known is None else {"table": _table_number(encoding.known, tables)}),
        }
    if isinstance(encoding, Statistic):
        return {
            "kind": "statistic",
            "columns": encoding.columns,
            "meaning": encoding.meaning,
            "table": _table_number(encoding.vocabulary, tables),
            "values": _write_binary(encoding.values, "<f4"),
        }
    if isinstance(encoding, CalendarPart):
        return {
            "kind": "calendar",
            "columns": encoding.columns,
            "part": encoding.part,
            "zone": asdict(encoding.zone),
        }
    assert isinstance(encoding, Numbers)
    return {"kind": "numbers", "columns": encoding.columns, "lost_in_float32": encoding.lost_in_float32}


def _write_categories(encodings: Sequence[Encoding], features: Sequence[Json]) -> Json:
    texts = {
        str(fields["table"]): encoding.categories
        for encoding, fields in zip(encodings, features, strict=True)
        if isinstance(encoding, Statistic) and encoding.categories
    }
    return {"categories": {table: json.loads(text) for table, text in texts.items()}} if texts else {}


def _table_number(vocabulary: Vocabulary, tables: dict[str, int]) -> int:
    return tables.setdefault(_write_binary(vocabulary.keys, "<u8"), len(tables))


def read_encoding(
    fields: Json, tables: Sequence[Vocabulary], categories: Mapping[int, str] | None = None
) -> Encoding:
    columns = tuple(fields["columns"])
    if fields["kind"] == "categories" and (vocabulary := _read_vocabulary(fields)) is not None:
        return Categories(columns, vocabulary, tables[fields["table"]] if "table" in fields else None)
    if fields["kind"] == "statistic":
        vocabulary, values = tables[fields["table"]], _read_binary(fields["values"], "<f4")
        _require(0 < len(values) == len(vocabulary), "keys and statistics differ in number")
        return Statistic(
            columns, vocabulary, values, str(fields["meaning"]), (categories or {}).get(fields["table"])
        )
    if fields["kind"] == "calendar":
        _require(fields["part"] in PARTS and len(columns) == 1, "a part of a date is unknown")
        return CalendarPart(columns, fields["part"], _read_zone(fields["zone"]))
    _require(fields["kind"] == "numbers", "a feature's kind is unknown")
    lost = fields.get("lost_in_float32")
    return Numbers(
        columns, None if lost is None else tuple(_vector(lost, np.float64).tolist() if lost else ())
    )


def _read_zone(fields: Json) -> Zone:
    changes, offsets = _vector(fields["changes"], np.int64), _vector(fields["offsets"], np.int32)
    _require(
        len(offsets) == len(changes) + 1 and (changes[1:] > changes[:-1]).all(), "a zone is out of order"
    )
    _require(isinstance(name := fields["name"], str | None), "a name is not text")
    _require_savable(name)
    return Zone(name, tuple(changes.tolist()), tuple(offsets.tolist()))


def _write_tree(tree: Tree) -> Json:
    splits = tree.splits
    sets = [int.from_bytes(words.astype("<u8").tobytes(), "little") for words in splits["goes_right"]]
    return {
        **{name: tree.nodes[name].tolist() for name in _NODE_FIELDS},
        **{name: splits[name].tolist() for name in _SPLIT_FIELDS},
        "goes_right": [f"{bits:x}" for bits in sets],
        **({} if tree.vectors is None else {"vectors": _write_binary(tree.vectors, "<f4")}),
    }


def _read_tree(fields: Json, encodings: Sequence[Encoding]) -> Tree:
    nodes = np.zeros(len(fields["left"]), TREE_NODE)
    splits = np.flatnonzero(_vector(fields["left"], np.int32))
    for names, rows in ((_NODE_FIELDS, np.arange(len(nodes))), (_SPLIT_FIELDS, splits)):
        for name in names:
            nodes[name][rows] = _vector(fields[name], TREE_NODE[name]).reshape(len(rows))
    sets = b"".join(int(bits, 16).to_bytes(32, "little") for bits in fields["goes_right"])
    nodes["goes_right"][splits] = np.frombuffer(sets, "<u8").reshape(len(splits), 4)
    lefts = nodes["left"][splits]
    in_order = np.array_equal(lefts, np.arange(1, len(nodes), 2)) and len(nodes) % 2 == 1
    _require(in_order and (lefts > splits).all(), "a tree's nodes are out of order")
    _require(((nodes["feature"] >= 0) & (nodes["feature"] < len(encodings))).all(), "a feature is unknown")
    if "vectors" not in fields:
        return Tree(nodes)
    return Tree(nodes, _read_binary(fields["vectors"], "<f4").reshape(len(splits) + 1, -1))
