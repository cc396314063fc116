"""The index that is kept beside an image's archive."""

import os

from skill_oracle.sandbox.backends.docker import files
from skill_oracle.sandbox.spec import SeedFile


def written(archive, *seeds, second=1):
    archive.write_bytes(files.packed(files.Files().with_seeds(seeds, modified=7).top()))
    os.utime(archive, (second, second))
    return archive


def listing(archive):
    return {path: (*entry[:6], entry.read(0, -1)) for path, entry in files.indexed_entries(archive).items()}


def test_the_index_gives_what_the_archive_does_without_its_headers(tmp_path, monkeypatch):
    archive = written(tmp_path / "a.tar", SeedFile("/a/é\udcff", b"one", 0o600), SeedFile("/b", b"two"))
    first = listing(archive)
    monkeypatch.delattr(files, "entries")
    assert listing(archive) == first and first["/a/é\udcff"] == (0o100600, 1000, 1000, 3, 7, "", b"one")


def test_an_index_that_is_cut_short_or_of_an_earlier_archive_is_not_used(tmp_path):
    first = listing(archive := written(tmp_path / "a.tar", SeedFile("/b", b"two")))
    (index,) = tmp_path.glob("*.json")
    index.write_bytes(index.read_bytes()[:-9])
    assert listing(archive) == first
    assert listing(written(archive, SeedFile("/a", b"one"), SeedFile("/b", b"two"), second=2))["/b"] == first["/b"]
