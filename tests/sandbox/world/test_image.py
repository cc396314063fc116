"""What the sandbox image does to spare the tracer."""

from line_reports import run_trials

from builders import events, output
from skill_oracle.sandbox.backends.embedded.backend import EmbeddedBackend
from skill_oracle.sandbox.spec import TrialSpec


def test_a_program_loads_its_utf8_locale_from_one_file():
    (trace,) = run_trials(EmbeddedBackend(), TrialSpec(("bash", "-c", 'word=été; echo "${#word}"')))
    assert output(trace) == "3\n"
    assert [file.path for file in events(trace, "file") if "locale" in file.path] == ["/usr/lib/locale/locale-archive"]
