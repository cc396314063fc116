import os
import subprocess
import sys

from builders import ROOT

ENV = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}


def stubs(folder):
    return {path.name: path.read_text() for path in folder.glob("skill_oracle/v1/*_pb2*.py*")}


def test_the_committed_stubs_match_the_protos(tmp_path):
    subprocess.run([ROOT / "proto/generate.sh", tmp_path], env=ENV, check=True)
    assert "service_pb2_grpc.py" in stubs(tmp_path)
    assert stubs(tmp_path) == stubs(ROOT / "proto"), "run `make stubs`"


def test_buf_finds_nothing():
    done = subprocess.run(["buf", "lint", ROOT / "proto"], env=ENV, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
