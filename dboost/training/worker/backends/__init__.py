"""Page backends. Each owns the row state of one dataset during a fit, and runs whole passes over its pages.

`base` is the interface, and `host` implements it for the CPU. A new backend is a file here and an entry below.
"""

from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.source import Source
from dboost.training.worker.backends.base import PageBackend
from dboost.training.worker.backends.dense import DenseBackend
from dboost.training.worker.backends.sparse import SparseBackend

BACKENDS: tuple[type[PageBackend], ...] = (SparseBackend, DenseBackend)


def choose_backend(source: Source, layout: BinLayout, needs_dense: bool) -> type[PageBackend]:
    """Return the first backend that suits a dataset. Ranking and target encoding need a dense one."""
    return next(x for x in BACKENDS if (x.is_dense or not needs_dense) and x.suits(source, layout))
