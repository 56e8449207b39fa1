"""Who takes part in the speed benchmark. A new contestant is one `Fit` function and one line below."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from distributed import Client

from benchmarks.data.workloads import Workload


@dataclass(frozen=True)
class Job:
    """One fit: a folder of Parquet files, the trees to grow, and the cluster if there is one."""

    folder: Path
    workload: Workload
    client: Client | None


# A `Predict` returns probabilities of shape (rows, classes), or (rows,) for the second of two classes.
# For a regression it returns values.
Predict = Callable[[pa.Table], np.ndarray]
Fit = Callable[[Job], Predict]


@dataclass(frozen=True)
class Contestant:
    """One library, run in one way. `function` is a name, so that a process loads only the library it measures."""

    function: str
    on_cluster: bool = False
    opens_ports: bool = False  # Its workers listen on every interface, with no setting to prevent it.

    @property
    def is_peer(self) -> bool:
        return not self.function.startswith("with_dboost:")

    def load(self) -> Fit:
        return pkgutil.resolve_name(f"{__name__}.{self.function}")


CONTESTANTS = {
    "dboost": Contestant("with_dboost:fit", on_cluster=True),
    "dboost-threads": Contestant("with_dboost:fit"),
    "xgboost": Contestant("with_xgboost:fit"),
    "xgboost-dask": Contestant("with_xgboost:fit_on_dask", on_cluster=True, opens_ports=True),
    "lightgbm": Contestant("with_lightgbm:fit"),
    "lightgbm-quantized": Contestant("with_lightgbm:fit_quantized"),
    "lightgbm-dask": Contestant("with_lightgbm:fit_on_dask", on_cluster=True, opens_ports=True),
}
