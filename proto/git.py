"""Names content as git does, so that a file can be compared with git's objects."""

import hashlib


def blob_id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()
