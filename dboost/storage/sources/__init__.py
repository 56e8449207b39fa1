"""Tables, wherever and however they are stored, behind one `Source`.

A *piece* is a file, a store or a frame, and yields Arrow batches as its format holds them. Its *layout* lists
its *leaves*: the flat columns in it and the way to each. A *part* is a run of one piece's rows, and a source
is parts end to end. To add a format, write a piece and register it in `opening`.
"""

from dboost.storage.sources.memory.frames import Beside, NamedArray
from dboost.storage.sources.opening import open_source

__all__ = ["Beside", "NamedArray", "open_source"]
