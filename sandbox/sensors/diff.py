"""Compares an overlay's upper folder with the layers below it, once every process has ended.

The trial wrote all that is read here, so no link is followed and nothing but regular files is opened.
"""

import os
import stat

from skill_oracle.sandbox.capture.recorder import Recorder, as_text
from skill_oracle.sandbox.sensors.changes import MOST_DEPTH, Changes
from skill_oracle.sandbox.sensors.tree import Node, Tree, is_opaque


class DiffSensor(Changes):
    """Finds a trial's file changes by walking the upper folder of its overlay."""

    def __init__(self, recorder: Recorder, layers: list[str], first_uid: int, heartbeat_file: str) -> None:
        super().__init__(recorder, first_uid, heartbeat_file)
        self._before = Tree(layers).root

    def record(self, upper: str) -> None:
        self._folder(upper, "", self._before, hides=False)

    def _folder(self, place: str, path: str, before: Node | None, hides: bool) -> None:
        if path.count("/") > MOST_DEPTH or len(os.fsencode(place)) > 3800:
            return self.too_deep()
        names = sorted(os.listdir(place))
        hides = hides or is_opaque(place)
        if before and hides:
            for name in sorted(set(before.names()) - set(names)):
                self.compare(f"{path}/{name}", before.child(name), None)
        for name in names:
            old, new = before and before.child(name), _entry(f"{place}/{name}")
            self.compare(f"{path}/{name}", old, new)
            if new and new.is_folder:
                self._folder(f"{place}/{name}", f"{path}/{name}", old, hides)
        return None


def _entry(place: str) -> Node | None:
    status = os.lstat(place)
    link = as_text(os.fsencode(os.readlink(place))) if stat.S_ISLNK(status.st_mode) else None
    return None if stat.S_ISCHR(status.st_mode) else Node("", [place], status, link)
