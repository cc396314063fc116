"""What gVisor needs on top of the image.

`ls` and `stat` pass AT_NO_AUTOMOUNT to statx, which the gVisor of Debian 12 refuses. A preloaded library clears it.
"""

import os
import subprocess
from pathlib import Path

from skill_oracle.proto.errors import Unavailable
from skill_oracle.sandbox.world import host

_LIBRARY = "/usr/lib/libstatx.so"
# The source uses no headers or libraries, so that nothing of this machine's C library gets into the result.
_SOURCE = """
#ifdef __x86_64__
#define STATX 332
#else
#define STATX 291
#endif
long syscall(long, ...);
int statx(int folder, const char *path, int flags, unsigned mask, void *status) {
    return syscall(STATX, folder, path, flags & ~0x800, mask, status);
}
"""


def make(layer: Path, first_id: int) -> None:
    library, listing = layer / _LIBRARY.lstrip("/"), layer / "etc/ld.so.preload"
    for file in (library, listing):
        file.parent.mkdir(parents=True)
    command = [host.program("gcc"), "-shared", "-fPIC", "-nostdlib", "-s", "-o", str(library), "-xc", "-"]
    env = {"PATH": host.search_path(), "TMPDIR": str(layer)}
    done = subprocess.run(command, input=_SOURCE, text=True, capture_output=True, env=env)
    if done.returncode:
        raise Unavailable(f"gcc could not build a library for gVisor: {done.stderr.strip()[-200:]}. Reinstall gcc.")
    listing.write_text(_LIBRARY + "\n")
    # gVisor covers /dev with its own. It would make this folder, which the diff would then show.
    (layer / "dev/shm").mkdir(parents=True)
    # These links are only for the call sensor, which resolves paths against the layers.
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        (layer / "dev" / name).symlink_to(f"/proc/self/fd/{number}")
    for path in (layer, *layer.rglob("*")):
        os.lchown(path, first_id, first_id)
