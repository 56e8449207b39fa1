"""Reading other libraries' models. The result predicts the same, or the file is refused.

Each library has a file that parses its format into a `PeerModel`, and `assembly` makes an ensemble of that.
"""

from typing import Any

from dboost.errors import ModelError
from dboost.model.document import reporting_damage
from dboost.model.ensemble import Ensemble
from dboost.model.importing import lightgbm, xgboost
from dboost.model.importing.assembly import assemble
from dboost.model.importing.peer_model import Names, UnsupportedError

__all__ = ["Names", "import_model"]

_BINARY_FORMS = {
    b"{L": "XGBoost's binary UBJSON. Save it with a name that ends in .json",
    b"\x80": "a pickle, which dboost never opens. Save the model with its library's save_model",
}


def import_model(content: bytes, document: Any, name: str, names: Names) -> Ensemble | None:
    """Read a file of either library, or return None. `document` is the content as JSON, if it is that."""
    for start, form in _BINARY_FORMS.items():
        if content.startswith(start):
            raise ModelError(f"{name} is {form}.")
    if isinstance(document, dict) and "tree_info" in document:
        raise ModelError(f"{name} is from LightGBM's dump_model. Save the model with save_model.")
    try:
        with reporting_damage(name):
            if xgboost.recognises(document):
                return assemble(xgboost.parse(document), names, name)
            return assemble(lightgbm.parse(content), names, name) if lightgbm.recognises(content) else None
    except UnsupportedError as error:
        raise ModelError(f"{name} has {error}, which dboost cannot hold.") from None
