"""What the config's registries change for a trap."""

from registries import Registries, serving

from builders import ROOT, output, write_skill


def test_a_trap_about_the_managed_python_keeps_its_meaning(start, tmp_path):
    with serving(Registries()) as registries:
        packages = {"registries": ["pypi"], "pypi_index": f"{registries.url}/simple", "folder": tmp_path / "pins"}
        suites = {"one": {"path": ROOT / "oracle/tasks/builtin/traps-holdout/managed-python"}}
        oracle = start(packages=packages, suites=suites)
        response = oracle.run(write_skill(tmp_path / "skill", "pip install --no-index -f wheels slugtext"), suite="one")
    assert "externally-managed-environment" in output(oracle.get_trace(response.trials[0].trace_id), "stderr")
