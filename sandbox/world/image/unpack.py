"""Empties a folder and unpacks the image into it, owned by the ids that trials run as.

This is a separate program, because an ordinary user needs a user namespace to set owners. It prints the
packages' versions.
"""

import re
import shutil
import sys
import tarfile
from pathlib import Path

from skill_oracle.sandbox.world import host, namespaces


def main(root: Path, archive: str = "") -> None:
    first_id = host.first_id()
    try:
        namespaces.become_root()
    except OSError as error:
        sys.exit(str(host.namespace_remedy(error)))
    if root.exists():
        shutil.rmtree(root)
    if not archive:
        return
    with tarfile.open(archive) as tar:
        members = [member for member in tar if not member.name.startswith("./dev/")]
        for member in members:
            member.uid += first_id
            member.gid += first_id
        # The archive is our own build, and needs its absolute links and setuid bits.
        tar.extraction_filter = lambda member, _: member
        tar.extractall(root, members, numeric_owner=True)
    status = (root / "var/lib/dpkg/status").read_text()
    print(*re.findall(r"^(?:Package|Architecture|Version): (.*)", status, re.MULTILINE))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
