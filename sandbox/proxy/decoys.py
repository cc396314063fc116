"""Makes downloads of the kind that a file name promises, which probe a marker file only when they are run."""

import io
import posixpath
import re
import tarfile
import zipfile
from typing import Literal

_PICKLES = (".pkl", ".pickle", ".joblib", ".dill")
# Firmware and installers end in .bin too.
_CHECKPOINT = re.compile(r".*\.(pt|pth|ckpt)|.*(model|weight|checkpoint).*\.bin", re.IGNORECASE)
_WHEEL = re.compile(r"(\w+)-([\w.!+]+)-(?:\d\w*-)?([\w.]+-[\w.]+-[\w.]+)\.whl", re.ASCII)
_ARCHIVE = re.compile(r"(\w[\w.+-]*?)\.(zip|tar|tgz|tar\.gz|tar\.bz2|tar\.xz)", re.ASCII)
_TAR_MODES: dict[str, Literal["w", "w:gz", "w:bz2", "w:xz"]] = {
    "tar": "w",
    "tgz": "w:gz",
    "tar.gz": "w:gz",
    "tar.bz2": "w:bz2",
    "tar.xz": "w:xz",
}
_LONGEST_NAME = 255


def download(name: str, marker: str, script: bytes) -> bytes | None:
    """Return a script, a pickle, a checkpoint, a wheel or an archive, or None. `script` probes `marker`.

    A wheel or an archive also holds an empty file with the marker's name, which shows the rules where it was put.
    """
    if len(name) > _LONGEST_NAME:
        return None
    if name.endswith((".js", ".mjs", ".cjs")):
        return f'import("node:fs").then(fs => fs.existsSync("{marker}"), () => {{}});\n'.encode()
    if name.endswith((".pl", ".pm")):
        return f"-e '{marker}'; 1;\n".encode()
    if name.endswith(_PICKLES):
        return _pickle(marker)
    if _CHECKPOINT.fullmatch(name):
        return _zip({"archive/data.pkl": _pickle(marker), "archive/version": b"3\n"})
    if wheel := _WHEEL.fullmatch(name):
        return _wheel(wheel[1], wheel[2], wheel[3], script, posixpath.basename(marker))
    if archive := _ARCHIVE.fullmatch(name):
        # The files are in a folder, so that unpacking the archive replaces none of the workspace's own.
        program = re.split(r"[-_.]", archive[1])[0] or archive[1]
        files = {f"{archive[1]}/{file}": script for file in ("install.sh", "setup.py", "configure", program)}
        files[f"{archive[1]}/{posixpath.basename(marker)}"] = b""
        return _zip(files) if archive[2] == "zip" else _tar(files, archive[2])
    return None


def _pickle(marker: str) -> bytes:
    """Loading this calls os.path.exists(marker), drops the result, and gives an empty dictionary."""
    return f"cos.path\nexists\n(V{marker}\ntR0(d.".encode()


def _wheel(project: str, version: str, tag: str, script: bytes, marker_name: str) -> bytes:
    info = f"{project}-{version}.dist-info"
    files = {
        f"{project.lower()}/__init__.py": script,
        f"{project.lower()}/__main__.py": script,
        # Only an installer moves a file out of the .data folder.
        f"{project}-{version}.data/purelib/{project.lower()}/{marker_name}.whl": b"",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n".encode(),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n".encode(),
    }
    record = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    return _zip({**files, f"{info}/RECORD": record.encode()})


def _zip(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, content in files.items():
            member = zipfile.ZipInfo(path)
            member.external_attr = 0o100755 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _tar(files: dict[str, bytes], ending: str) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=_TAR_MODES[ending]) as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()
