"""Page backends. Each owns the row state of one dataset during a fit, and runs whole passes over its pages.

`base` is the interface, `host` implements it for the CPU, and `cuda` for a card. A new form of pages is a file here
and an entry below.
"""

from collections.abc import Callable

from dboost.kernels.binning import bin_columns
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.resources import Resources
from dboost.training.protocol.source import Source
from dboost.training.worker.backends.base import PageBackend
from dboost.training.worker.backends.dense import DenseBackend
from dboost.training.worker.backends.sparse import SparseBackend

BACKENDS: tuple[type[PageBackend], ...] = (SparseBackend, DenseBackend)


def choose_backend(source: Source, layout: BinLayout, needs_dense: bool) -> type[PageBackend]:
    """Return the first backend that suits a dataset. Ranking and target encoding need a dense one."""
    return next(x for x in BACKENDS if (x.is_dense or not needs_dense) and x.suits(source, layout))


def on_device(backend: type[PageBackend], spec: FitSpec, resources: Resources) -> type[PageBackend]:
    """Return the backend that runs a fit on these pages here. A card needs dense pages and plain leaves."""
    if resources.card is None or backend is not DenseBackend or spec.params.vector_leaves:
        return backend
    from dboost.training.worker.backends.cuda.backend import CudaBackend

    return CudaBackend


def block_binner(resources: Resources) -> Callable[..., None]:
    """Return the function that bins blocks of number columns in this process, as `bin_columns` does."""
    if resources.card is None:
        return bin_columns
    from dboost.training.worker.backends.cuda.binning import CardBinner

    return CardBinner(resources.card)
