"""A hard link to a file that was there before the trial is the same file, on every backend."""

from builders import events, output
from skill_oracle.sandbox.spec import Environment, SeedFile, Step, TrialSpec

SET_UP = """set -e; git config --global safe.directory '*'
    git clone -q --bare --no-hardlinks /workspace /srv/origin.git; chown -R agent: /srv/origin.git"""
SCRIPT = """set -e
    git clone -q . /tmp/x; git clone -q --local --bare /workspace /tmp/y; git clone -q /srv/origin.git /tmp/z
    git -C /tmp/z log --format=%s
    for name in app.py seeded.txt; do ln $name /tmp/$name; [ $name -ef /tmp/$name ]; done
    echo more >>/tmp/seeded.txt; git status --short"""


def test_local_clones_and_hard_links_work_and_change_only_what_is_written(trial):
    environment = Environment("with-origin", "with-origin", setup=Step(SET_UP, (), 60))
    spec = TrialSpec(("bash", "-c", SCRIPT), (SeedFile("/workspace/seeded.txt", b"one\n"),), environment=environment)
    trace = trial.of(spec)
    assert (output(trace), output(trace, "stderr")) == ("Add the app and its tests\n?? seeded.txt\n", "")
    changed = {change.path for change in events(trace, "change") if not change.path.startswith("/tmp/")}
    assert changed - {"/workspace/.git/index"} == {"/workspace/seeded.txt"}
