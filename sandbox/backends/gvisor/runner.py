"""The runner of the gVisor backend. A task's set-up script and verifier run under gVisor too."""

from multiprocessing.connection import Connection

from skill_oracle.sandbox.backends.embedded import runner
from skill_oracle.sandbox.backends.embedded.container import Machine
from skill_oracle.sandbox.backends.embedded.disk import IMAGE, SCRATCH
from skill_oracle.sandbox.backends.embedded.steps import Steps
from skill_oracle.sandbox.backends.gvisor import layer
from skill_oracle.sandbox.backends.gvisor.container import GvisorContainer
from skill_oracle.sandbox.backends.gvisor.runtime import Gvisor


def _steps(machine: Machine, oracle: Connection) -> Steps:
    layer.make(folder := SCRATCH / "layer", machine.first_id)
    return Steps(machine, oracle, GvisorContainer, [str(folder), str(IMAGE)])


warm_up = runner.warm_up


def main(oracle: Connection, image: str) -> None:
    runner.main(oracle, image, _steps, Gvisor)
