"""The files that need no checks, since this process wrote or has checked the very same bytes.

A stream processor may turn a small model into bytes and back for every event, and the checks would
take longer than the rest of that. Files are known by their digests, which are always verified.
"""

from onlinebayes.checkpoint.archive import stated_digest
from onlinebayes.checkpoint.atomic import Piece

_MOST_REMEMBERED = 2**14  # about 2 MB

_digests: set[bytes] = set()


def remember(data: Piece) -> None:
    """Spare this file the checks from now on. Its last piece will do for the whole."""
    if len(_digests) >= _MOST_REMEMBERED:
        _digests.clear()
    _digests.add(stated_digest(data))


def knows(data: Piece) -> bool:
    """Of a file whose digest has been verified."""
    return stated_digest(data) in _digests
