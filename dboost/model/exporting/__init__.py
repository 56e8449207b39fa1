"""Export to other libraries' formats. The file predicts the same, or the export is refused.

Each format is a folder whose `writer.py` is registered in `FORMATS`. The files beside the folders serve them all.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from dboost.errors import DBoostError, check_choice, import_extra
from dboost.model.ensemble import Ensemble
from dboost.model.exporting.encoded_input import RankEncoder
from dboost.model.exporting.xgboost.writer import write_xgboost

__all__ = ["FORMATS", "RankEncoder", "export_bytes", "with_sparse_inputs"]


def _write_onnx(ensemble: Ensemble, encoded: bool) -> bytes:
    import_extra("onnx", "onnx", "This exports to ONNX", DBoostError)
    from dboost.model.exporting.onnx.writer import write_onnx

    return write_onnx(ensemble, encoded)


FORMATS: Mapping[str, Callable[[Ensemble, bool], bytes]] = {"xgboost": write_xgboost, "onnx": _write_onnx}


def export_bytes(ensemble: Ensemble, format: str, encoded: bool = False) -> bytes:
    """Return the file of a model that takes the user's columns or, if `encoded`, what `RankEncoder` gives."""
    check_choice("format", format, FORMATS)
    return FORMATS[format](ensemble, encoded)


def with_sparse_inputs(ensemble: Ensemble, sparse: bool) -> Ensemble:
    """Return the same model, as if it had been trained on a sparse matrix, or on a dense table."""
    types = {name: replace(ensemble.input_type(name), sparse=sparse) for name in ensemble.inputs}
    return replace(ensemble, input_types=types)
