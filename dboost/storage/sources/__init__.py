"""Tables, wherever and however they are stored, behind one `Source`. Start reading at `opening`.

A *piece* is a file, a store or a frame, and yields Arrow batches as its format holds them. Its *layout* is a
`FlatSchema`, which lists the *leaves* of its nested schema: the flat columns and the way to each. A *part* is a
run of one piece's rows, and a source is parts end to end.

To add a format, subclass `Piece` in a new file, give it a `StoredFormat`, and list that in `formats`.
"""

from dboost.storage.sources.memory.frames import Beside, NamedArray
from dboost.storage.sources.opening import open_source

__all__ = ["Beside", "NamedArray", "open_source"]
