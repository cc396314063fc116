"""Supervises a trial whose processes are gVisor's, and so not in this machine's /proc."""

from skill_oracle.sandbox.backends.embedded.supervisor import Supervisor
from skill_oracle.sandbox.backends.gvisor import kernel


class GvisorSupervisor(Supervisor):
    """A supervisor that measures gVisor's memory, and ends the sandbox once the trial's processes have ended."""

    _kernel: kernel.Kernel | None = None

    def _check(self) -> None:
        # Pid 1 never ends by itself, so the sandbox is killed once the trial's processes have ended.
        self.killed = self._calls.agent_ended and not self._calls.running()
        super()._check()

    def _exceeds_memory(self, limit: int) -> bool:
        if self._calls.started and not self._kernel:
            self._kernel = kernel.find()
            if not (self._kernel or self._calls.agent_ended):
                self._recorder.gap("The trial's memory could not be measured.", retryable=True)
                self.killed = True
        return self._kernel is not None and self._kernel.memory_bytes() > limit
