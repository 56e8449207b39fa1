"""How the training data stored a feature column, where that matters beyond the values themselves."""

from dataclasses import dataclass

import pyarrow as pa

from dboost.model.values import Family, family_of

INTEGER_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


@dataclass(frozen=True)
class InputType:
    """The defaults stand for a plain column, and for any column of a model in format version 1."""

    has_zone: bool | None = None
    """Whether dates have a time zone. Without one, a clock time does not say which instant it is."""
    integer_type: str = "int64"
    """The type of integer categories. XGBoost takes a frame only if its categories have the model's type."""
    sparse: bool = False
    """Whether the column was in a sparse matrix, where an absent entry is 0 for us and missing for XGBoost."""
    sparse_with_nan: bool = False
    """Whether that matrix also held NaN in this column."""
    absent_is_missing: bool = False
    """Whether XGBoost trained on the column. It would read a sparse matrix otherwise than we do."""
    holds_codes: bool = False
    """Whether another library's file has the codes of the column's categories, but not what they stand for."""


def _value_type(arrow_type: pa.DataType) -> pa.DataType:
    return arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type


def has_zone(arrow_type: pa.DataType) -> bool | None:
    """Tell whether timestamps have a time zone. A date has none, and any other type gives None."""
    if family_of(arrow_type) is not Family.INSTANT:
        return None
    return bool(getattr(_value_type(arrow_type), "tz", None))


def integer_type_of(arrow_type: pa.DataType) -> str:
    name = str(_value_type(arrow_type))
    return name if name in INTEGER_TYPES else InputType.integer_type
