"""What bash reports of a skill's commands, and that a script cannot tell."""

import asyncio

from builders import events, output
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.spec import SeedFile, TrialSpec
from skill_oracle.sandbox.world.coverage_hooks.shell import LONGEST_TEXT, instrument

SKILL = "/home/agent/my: 100% skill"


def run(backend, *specs):
    async def run_all():
        try:
            return [await backend.run(spec, asyncio.Event()) for spec in specs]
        finally:
            await backend.close()

    return asyncio.run(run_all())


def spec_of(script, files, **settings):
    seeds = [
        SeedFile(name if name[0] == "/" else f"{SKILL}/{name}", text.encode(), 0o755) for name, text in files.items()
    ]
    return TrialSpec(("bash", "-c", script), tuple(seeds), {"S": SKILL}, SKILL, **settings)


def test_a_skills_commands_are_reported_however_they_are_started(trial):
    long = ": " + "é/%" * 1000
    files = {
        "a.sh": ': "$1" a/b:c%41',
        "posix.sh": "#!/bin/sh\n: posix",
        "plain": ": plain",
        "lib/a.sh": "later() {\n  : later\n}",
        "forks.sh": "(: subshell)\n: left | : right\nx=$(: inner)\n: background &\nwait\ncd /\n: moved",
        "loop.sh": "for i in {1..300}; do\n  : loop\n  ((i == 300)) && : late\ndone",
        "long.sh": long,
        "/tmp/block.sh": ": block",
        "/tmp/a.sh": ": not the skill",
    }
    script = """ln -s "$S" /tmp/link; cd /tmp/link/lib; sh ../a.sh; ../posix.sh; ../plain; bash "$S/forks.sh"
        . ./a.sh; cd /tmp; later; bash a.sh; . block.sh; bash link/loop.sh; bash link/long.sh; env -i bash link/plain"""
    trace = trial.of(instrument(spec_of(script, files, sources={"/tmp/block.sh": "SKILL.md"})))
    reports = [
        (code.path.removeprefix(f"{SKILL}/"), code.line, code.text) for code in events(trace, "code") if code.path
    ]
    assert set(reports) == {
        *(("a.sh", 1, files["a.sh"]), ("posix.sh", 2, ": posix"), ("plain", 1, ": plain")),
        *(("lib/a.sh", 1, "later"), ("lib/a.sh", 2, ": later"), ("/tmp/block.sh", 1, ": block")),
        *(("forks.sh", 1, ": subshell"), ("forks.sh", 2, ": left"), ("forks.sh", 2, ": right")),
        *(("forks.sh", 3, "x=$(: inner)"), ("forks.sh", 3, ": inner"), ("forks.sh", 4, ": background")),
        *(("forks.sh", 5, "wait"), ("forks.sh", 6, "cd /"), ("forks.sh", 7, ": moved")),
        *(("loop.sh", 1, "for i in {1..300}"), ("loop.sh", 2, ": loop"), ("loop.sh", 3, ": late")),
        *(("loop.sh", 3, "((i == 300))"), ("long.sh", 1, long[:LONGEST_TEXT])),
    }
    assert reports.count(("loop.sh", 2, ": loop")) <= 2
    assert reports.count(("plain", 1, ": plain")) == 1
    assert (list(trace.gaps), output(trace, "stderr")) == ([], "")


OBSERVANT = r"""echo "$_"
exec 2>&1
false; echo $?; : last; echo "$_"; true | false | true; echo "${PIPESTATUS[@]}"
[[ ab =~ (b) ]]; :; echo "${BASH_REMATCH[1]}"
f() { false; :; }; g() { trap 'echo returned' RETURN; f; echo g; }
trap 'echo error' ERR; f; trap - ERR
declare -F f; set -E; declare -F f; shopt -o errtrace; set +E
shopt -s nullglob; bash -c 'echo none*'; bash -O extglob -c 'shopt extglob'; sh -c 'bash -c "shopt inherit_errexit"'
missing; echo $?
(set -aeu; IFS=1; f || echo failed; env | grep -c __lines || true)
(set -x; f; echo "$(echo inner)")
echo 'f() { :; }; f' >/tmp/b.sh; bash -x /tmp/b.sh; (flag=-x; builtin set $flag; f); (shopt -so xtrace; f)
(set -- -x "$0"; f); (set +e -x; f); (set -o xtrace; f; set +x; f); (flag=-x; set $flag; f); (eval 'set -x'; f)
(set -C; echo new >/tmp/new; cat /tmp/new; rm /tmp/new)
for i in {1..30}; do : 'a]$(echo run >&3)"' "$i"; last=$_; done 3>&1; echo "$last"
g; trap - RETURN
trap 'echo "exit $?"' EXIT
trap false DEBUG; echo still run; trap - DEBUG
exit 3
"""


def test_a_script_does_and_prints_the_same_with_the_hook_whether_or_not_it_is_the_skills():
    script = 'for file in "$S/a.sh" /tmp/other.sh; do bash "$file"; sh "$file"; done'
    spec = spec_of(script, {"a.sh": OBSERVANT, "/tmp/other.sh": OBSERVANT})
    without, hooked = run(EmbeddedBackend(), spec, instrument(spec))
    assert output(hooked) == output(without)
    assert output(hooked).count("still run\nexit 3") == 4
    assert events(hooked, "code")


def test_the_hook_passes_over_commands_that_are_not_the_skills():
    """Each call of the hook's function closes stderr, and the tracer stops the shell when that is undone."""
    others = "set +x; set -- $0; shopt -u extglob\n" + "".join(f"a={number}\n" for number in range(100))
    script = f'{others}echo "${{#__lines_visits[@]}}"'
    (trace,) = run(EmbeddedBackend(), instrument(spec_of(script, {"a.sh": ""})))
    assert 0 < int(output(trace)) < 5


def test_a_trial_without_a_skill_has_no_hook():
    assert instrument(TrialSpec(("true",))) == TrialSpec(("true",))
