"""A model as XGBoost's JSON."""

import json
from typing import Any

from dboost.errors import ModelError
from dboost.model.ensemble import Ensemble
from dboost.model.exporting.encoded_input import on_ranks
from dboost.model.exporting.obstacles import refuse
from dboost.model.exporting.tree_sum import tree_sum
from dboost.model.exporting.xgboost.inputs import encoded_inputs, own_inputs, write_categories
from dboost.model.exporting.xgboost.trees import features_that_part_zero_from_missing, write_trees
from dboost.model.links import RATE

_VERSION = [3, 1, 0]  # This is the first version that stores the names of categories.
_NAN_IN_SPARSE = (
    "NaN beside absent entries, which it takes for the same; sparse=False exports for dense input"
)
_UNWEIGHTED = {"reg_loss_param": {"scale_pos_weight": "1"}}


def write_xgboost(ensemble: Ensemble, encoded: bool) -> bytes:
    model = on_ranks(tree_sum(ensemble)) if encoded else tree_sum(ensemble)
    if obstacle := _obstacle(ensemble):
        raise ModelError(f"XGBoost cannot hold {obstacle}. Export to ONNX instead.")
    inputs = (encoded_inputs if encoded else own_inputs)(ensemble, model.features)
    parted = (inputs.names[inputs.positions[x]] for x in features_that_part_zero_from_missing(model, inputs))
    refuse(
        "XGBoost", ((name, _NAN_IN_SPARSE) for name in parted if ensemble.input_type(name).sparse_with_nan)
    )
    for first, base_score in zip(model.trees, ensemble.base_score, strict=False):
        first.nodes["value"] += base_score
    trees = list(write_trees(model, inputs, scale=2 if ensemble.link == "half_logit" else 1))
    objective, zero_score = _objective(ensemble)
    outputs, is_softmax, classes = ensemble.outputs, ensemble.link == "softmax", ensemble.classes
    learner = {
        "attributes": {} if classes is None else {"classes": json.dumps(classes.tolist())},
        "feature_names": [] if _are_default_names(inputs.names) else inputs.names,
        "feature_types": inputs.types,
        "objective": objective,
        "learner_model_param": {
            "base_score": zero_score,
            "boost_from_average": "0",
            "num_class": str(outputs if is_softmax else 0),
            "num_feature": str(len(inputs.names)),
            "num_target": str(1 if is_softmax else outputs),
        },
        "gradient_booster": {
            "name": "gbtree",
            "model": {
                "cats": write_categories(inputs),
                "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
                "iteration_indptr": list(range(0, len(trees) + 1, outputs)),
                "tree_info": [number % outputs for number in range(len(trees))],
                "trees": trees,
            },
        },
    }
    document = {"learner": learner, "version": _VERSION}
    # XGBoost does not decode \u escapes.
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode()


def _are_default_names(names: list[str]) -> bool:
    """Tell whether we named the columns. Such names are left out, or XGBoost would reject a nameless `DMatrix`."""
    return names == [f"x{position}" for position in range(len(names))]


def _obstacle(ensemble: Ensemble) -> str | None:
    if ensemble.target.offset is not None:
        return f"the offset column {ensemble.target.offset!r}"
    if ensemble.outputs > 1 and ensemble.link == "sorted":
        return "several quantiles, which not all its versions sort"
    if ensemble.outputs > 1 and ensemble.link in ("logit", "half_logit"):
        return f"the link {ensemble.link} with several outputs"
    return None


def _objective(ensemble: Ensemble) -> tuple[dict[str, Any], str]:
    """Return an objective with the model's link, and the prediction that a score of 0 gives under it.

    The base score is in the trees, because XGBoost's own is a float32 probability, which is coarse near 1.
    """
    if ensemble.link == "softmax":
        classes = {"num_class": str(ensemble.outputs)}
        return {"name": "multi:softprob", "softmax_multiclass_param": classes}, "0"
    if ensemble.link in ("logit", "half_logit") or ensemble.is_multi_label:
        return {"name": "binary:logistic", **_UNWEIGHTED}, "0.5"
    if ensemble.link == RATE:
        return {"name": "reg:logistic", **_UNWEIGHTED}, "0.5"
    if ensemble.link == "log":
        return {"name": "count:poisson", "poisson_regression_param": {"max_delta_step": "0.7"}}, "1"
    return {"name": "reg:squarederror", **_UNWEIGHTED}, "0"
