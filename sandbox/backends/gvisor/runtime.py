"""Starts a trial under gVisor, and reads gVisor's own trace of it."""

import shlex

from skill_oracle.sandbox.backends.embedded.trial import Runtime
from skill_oracle.sandbox.backends.gvisor import log
from skill_oracle.sandbox.backends.gvisor.container import GvisorContainer
from skill_oracle.sandbox.backends.gvisor.supervisor import GvisorSupervisor
from skill_oracle.sandbox.capture.recorder import Recorder


class Gvisor(Runtime):
    """The runtime that starts a trial with runsc, and takes its system calls from gVisor's log."""

    name = "runsc"
    container = GvisorContainer
    supervisor = GvisorSupervisor
    parser: log.GvisorLogParser

    def __init__(self) -> None:
        self.parser = log.GvisorLogParser()

    def argv(self, launcher: str, sudo: bool) -> list[str]:
        """Pid 1 outlives the agent, so that background processes go on. It ignores SIGCHLD, which reaps orphans.

        It keeps the capabilities that the launcher drops, so not even root can reach its memory.
        """
        agent = f"/usr/bin/env --default-signal /usr/bin/dash {shlex.quote(launcher)}"
        idle = "/usr/bin/env --ignore-signal /usr/bin/sleep infinity <&- >&- 2>&- 4>&- 5>&-"
        return ["/usr/bin/dash", "-c", f"{agent} & exec {idle}"]

    def check(self, recorder: Recorder) -> None:
        if self.parser.init_ended:
            recorder.gap("The trial ended pid 1, and the sandbox with it.", retryable=False)
