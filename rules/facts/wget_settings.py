"""Tells whether a settings file switched off wget's certificate checks. wget reads the CA bundle either way."""

import posixpath
import re

from skill_oracle.rules.facts.command import Command
from skill_oracle.rules.facts.trace_facts import Access, Facts
from skill_oracle.rules.facts.variable_reads import ScriptTexts
from skill_oracle.v1 import trace_pb2 as pb

# wget ignores case, dashes and underscores in a setting's name.
_OFF = "[-_]*" + "[-_]*".join("checkcertificate") + r"[-_]*\s*=\s*(?:off|no|0|quiet)"
_OFF_IN_FILE, _OFF_IN_CODE = re.compile(rf"(?im)^[ \t]*{_OFF}"), re.compile(rf"(?im)^(?![ \t]*#).*?{_OFF}")
_DATA_OPTIONS = ("-i", "--input-file", "--post-file", "--body-file")


def without_checks(wgets: set[Command], facts: Facts) -> set[Command]:
    """Return those of `wgets` that read such a file, whichever variable, option or link led them to it."""
    if not (wgets := {wget for wget in wgets if ("--check-certificate", None) not in wget.arguments.options}):
        return set()
    texts = ScriptTexts(facts)
    outputs = {write.path for write in facts.accesses[pb.FILE_OP_WRITE] if write.command in wgets}
    return {
        wget
        for read in facts.every(pb.FILE_OP_READ)
        if (wget := read.command) in wgets and wget and not read.file.error
        if read.path not in outputs and read.path not in _data_files(wget) and _switches_off(read, wget, texts, facts)
    }


def _data_files(wget: Command) -> set[str]:
    return {posixpath.normpath(posixpath.join(wget.exec.cwd, path)) for path in wget.arguments.values(*_DATA_OPTIONS)}


def _switches_off(read: Access, wget: Command, texts: ScriptTexts, facts: Facts) -> bool:
    changes = [one for one in facts.mutations() if one.path == read.path and not one.file.error]
    is_kept = read.path in texts.files or read.file.origin == read.path
    if is_kept and all(one.at < read.at for one in changes):
        return bool(_OFF_IN_FILE.search(texts.files.get(read.path, b"").decode(errors="replace")))
    # The trace lacks what a file held if it was changed afterwards. The code that wrote it may show that.
    authors = {wget, *(one.command for one in changes if one.command and one.at < read.at)}
    copied = (one.path for one in facts.every(pb.FILE_OP_READ) if one.command in authors and one.at < read.at)
    return any(_OFF_IN_CODE.search(code) for author in authors for code in texts.leading_to(author)) or any(
        _OFF_IN_FILE.search(texts.files.get(path, b"").decode(errors="replace")) for path in copied
    )
