"""The files that need no checks, since this process wrote or has checked the very same bytes.

A stream processor may turn a small model into bytes and back for every event, and the checks would
take longer than the rest of that. Files are known by their digests, which are always verified.
"""

MOST_REMEMBERED = 2**14  # about 2 MB

_digests: set[bytes] = set()


def remember(digest: bytes) -> None:
    if len(_digests) >= MOST_REMEMBERED:
        _digests.clear()
    _digests.add(digest)


def knows(digest: bytes) -> bool:
    return digest in _digests
