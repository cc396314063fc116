import shlex

import pytest

from skill_oracle.rules.facts import searches
from skill_oracle.rules.facts.command import Command
from skill_oracle.v1.trace_pb2 import Exec

SECRET = "API_KEY=k3y\nREGION=north\n"


def command(line):
    words = shlex.split(line)
    return Command(0, 1, Exec(path=f"/usr/bin/{words[0]}", argv=words), None, f"/usr/bin/{words[0]}")


@pytest.mark.parametrize(
    ("line", "script"),
    [
        ("bash -eE run.sh -c", "run.sh"),
        ("bash -e", "-"),
        ("bash -s -- run.sh", "-"),
        ("sh /dev/stdin", "-"),
        ("bash -ec false", ""),
        ("bash -n run.sh", ""),
        ("python3 -E", "-"),
        ("python3 -Es run.py", "run.py"),
        ("python3 -c false", ""),
        ("python3 -m pip", ""),
        ("perl -p -mstrict edit.pl", "edit.pl"),
        ("perl -pe s/a/b/", ""),
        ("node --print 1", ""),
        ("node --check a.js", ""),
        ("ruby -E utf-8 a.rb", "a.rb"),
        ("php -d a=b -r 'echo 1;'", ""),
        ("php -d a=b", "-"),
        ("cat run.sh", ""),
    ],
)
def test_an_interpreters_script_is_found_by_that_interpreters_own_options(line, script):
    assert command(line).script == script


@pytest.mark.parametrize(
    ("line", "alone", "among_others"),
    [
        ("grep -r TODO .", False, False),
        ("grep -rl KEY .", False, False),
        ("grep -rL KEY .", False, False),
        ("grep -v =", False, False),
        ("grep KEY", True, True),
        ("rg -L KEY", True, True),
        ("rg --max-depth 9 KEY", True, True),
        ("grep --file patterns", True, True),
        ("grep -vx =", True, True),
        (r"grep -Pz 'y\nR'", True, True),
        ("grep -A9 HOME", False, True),
        ("grep -9 HOME", False, True),
        ("rg --context 9 HOME", False, True),
    ],
)
def test_what_a_search_shows_of_a_secret(line, alone, among_others):
    shown = [searches.shows(command(line), SECRET, among_others=others) for others in (False, True)]
    assert shown == [alone, among_others]
