"""Zarr stores that xarray wrote. It decodes them, and the names of their dimensions say what a row is."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from dboost.errors import DataError, import_extra
from dboost.storage.sources.zarr.columns import Contents, variable_of
from dboost.storage.sources.zarr.grids import Grid


def is_written_by_xarray(arrays: Mapping[str, Any]) -> bool:
    return "" not in arrays and all(_has_dimension_names(array) for array in arrays.values() if array.ndim)


def decode(node: Any, store_name: str) -> Any:
    """Open a lazy dataset. It has no indexes, because an index loads its whole coordinate."""
    xarray = import_extra("xarray", "xarray", f"{store_name} is an xarray store")
    return xarray.open_dataset(
        node.store,
        group=node.path or None,
        engine="zarr",
        consolidated=False,
        cache=False,
        create_default_indexes=False,
    )


def describe(node: Any, arrays: Mapping[str, Any], store_name: str) -> Contents:
    dataset = decode(node, store_name)
    features = _feature_dimensions(dataset)
    grid = _grid(dataset, features, store_name)
    kept = {
        name: variable
        for name, variable in sorted(dataset.variables.items())
        if name in dataset.data_vars or set(variable.dims) <= set(grid)
    }
    return Contents(
        grid,
        [variable_of(name, variable.dims, variable, arrays[name]) for name, variable in kept.items()],
        labels={name: _labels(dataset.variables[name]) for name in features if name in dataset.variables},
        left_out=dict.fromkeys(dataset.coords, "it is a coordinate"),
        unreadable={
            name: f"its dates are in the {variable.encoding['calendar']} calendar"
            for name, variable in kept.items()
            if variable.dtype.kind == "O" and "calendar" in variable.encoding
        },
    )


def _has_dimension_names(array: Any) -> bool:
    names = array.attrs.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", None)
    return bool(names) and all(names or ())


def _labels(coordinate: Any) -> list[str]:
    return [label.decode() if isinstance(label, bytes) else str(label) for label in coordinate.values]


def _kind(dataset: Any, dimension: str) -> str:
    """Return the NumPy kind of a dimension's coordinate, with "U" for all text and "" for no coordinate."""
    kind = dataset.variables[dimension].dtype.kind if dimension in dataset.variables else ""
    return "U" if kind in ("O", "S", "T") else str(kind)


def _feature_dimensions(dataset: Any) -> set[str]:
    """Return the dimensions that run along columns. All others run along rows."""
    shapes = [variable.dims for variable in dataset.data_vars.values() if variable.dims]
    if any(len(dimensions) > 2 for dimensions in shapes):
        return set()
    if len(shapes) == 1 and len(shapes[0]) == 2:
        return _features_of_lone_matrix(dataset, *shapes[0])
    along_rows = {dimensions[0] for dimensions in shapes if len(dimensions) == 1}
    along_rows = along_rows or set.intersection(*map(set, shapes or [()]))
    uses = Counter(name for dimensions in shapes for name in dimensions)
    return {name for name in uses.keys() - along_rows if uses[name] == 1 or _kind(dataset, name) == "U"}


def _features_of_lone_matrix(dataset: Any, first: str, second: str) -> set[str]:
    kinds = _kind(dataset, first), _kind(dataset, second)
    if all(kind in ("f", "M") for kind in kinds):
        return set()
    return {first} if kinds[0] == "U" and kinds[1] != "U" else {second}


def _grid(dataset: Any, features: set[str], store_name: str) -> Grid:
    """Return the row dimensions of the variable that has the most. Other variables are repeated to match it."""
    grids = {
        name: {dimension: size for dimension, size in variable.sizes.items() if dimension not in features}
        for name, variable in sorted(dataset.data_vars.items())
        if variable.dims
    }
    if not grids:
        raise DataError(f"{store_name} holds coordinates but no data variables.")
    widest = max(grids, key=lambda name: len(grids[name]))
    for name, grid in grids.items():
        if not grid or not grid.keys() <= grids[widest].keys():
            raise DataError(
                f"The variables of {store_name} do not share their rows: {widest!r} has the dimensions "
                f"{dict(dataset[widest].sizes)} but {name!r} has {dict(dataset[name].sizes)}."
            )
    return grids[widest]
