"""How many trials run at once. The queue is real; each trial is a task that sends the statuses that a runner would."""

import asyncio
import os

import pytest

from builders import write_files
from skill_oracle.oracle.config import Config
from skill_oracle.oracle.trials.capacity import Capacity
from skill_oracle.oracle.trials.fair_queue import FairSemaphore
from skill_oracle.oracle.trials.resources import Resources
from skill_oracle.sandbox.runner import ipc

MIB, GIB = 2**20, 2**30
WAITS, WORKS, THROTTLED = ipc.Status(is_idle=True), ipc.Status(), ipc.Status(is_idle=True, was_throttled=True)
MEMINFO = {"proc/meminfo": "MemTotal: 33554432 kB\nMemAvailable:   16777216 kB\n"}
VERSION_2 = {
    "proc/self/cgroup": "0::/pod/oracle\n",
    "sys/fs/cgroup/pod/oracle/memory.max": "max\n",
    "sys/fs/cgroup/pod/oracle/memory.current": f"{GIB}\n",
    "sys/fs/cgroup/pod/oracle/cpu.max": "max 100000\n",
    "sys/fs/cgroup/pod/memory.max": f"{2 * GIB}\n",
    "sys/fs/cgroup/pod/memory.current": f"{2 * GIB - 100 * MIB}\n",
    "sys/fs/cgroup/pod/memory.stat": f"anon 5\nfile {GIB}\ninactive_file {400 * MIB}\nactive_file {200 * MIB}\n",
    "sys/fs/cgroup/pod/cpu.max": "50000 100000\n",
}
# A container that shares the host's cgroup namespace finds its own cgroup at the top of each mount.
VERSION_1 = {
    "proc/self/cgroup": "4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f\n1:name=systemd:/\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{GIB}\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": f"{GIB - 100 * MIB}\n",
    "sys/fs/cgroup/memory/memory.stat": f"inactive_file 7\ntotal_inactive_file {600 * MIB}\ntotal_active_file 0\n",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "100000\n",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
}


class Trials:
    """Queues trials, each of which sends its first status as soon as it starts."""

    def __init__(self, capacity):
        self.queue, self.runner, self.running = FairSemaphore(capacity), asyncio.Runner(), []
        self.stop, self.status = asyncio.Event(), WAITS

    async def _trial(self, with_model):
        async with self.queue.slot("caller", with_model, self.stop):
            if not self.stop.is_set():
                self.running.append((ipc.ON_STATUS.get(), end := asyncio.Event()))
                await asyncio.sleep(0)
                ipc.ON_STATUS.get()(self.status)
                await end.wait()

    def settled(self):
        for _ in range(200):
            self.runner.run(asyncio.sleep(0))
        return len(self.running)

    def add(self, count, with_model=True):
        self.tasks = [self.runner.get_loop().create_task(self._trial(with_model)) for _ in range(count)]
        return self.settled()

    def send(self, status):
        for follow, _ in self.running:
            follow(status)
        return self.settled()

    def end_all(self):
        ended, self.running = self.running, []
        for _, end in ended:
            end.set()
        return self.settled()


@pytest.fixture
def trials(tmp_path):
    made = []

    def trials(files=MEMINFO, capacity=None):
        made.append(Trials(capacity or Capacity(2, Resources(write_files(tmp_path, files)))))
        return made[-1]

    yield trials
    made[0].runner.close()


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2], ids=["v1", "v2"])
def test_the_tightest_cgroup_limits_memory_and_cores(tmp_path, files):
    resources = Resources(write_files(tmp_path, MEMINFO | files))
    assert (resources.free_bytes(), resources.cores()) == (700 * MIB, 1)


def test_without_cgroups_the_machine_is_the_limit(tmp_path):
    resources = Resources(write_files(tmp_path, MEMINFO))
    assert (resources.free_bytes(), resources.cores()) == (16 * GIB, len(os.sched_getaffinity(0)))


def test_trials_that_wait_leave_their_cores_to_others(trials):
    queued = trials()
    queued.status = WORKS
    assert queued.add(50) == 2
    assert queued.send(WAITS) == 6
    queued.status = WAITS
    assert queued.send(WAITS) == 32


def test_trials_with_no_model_get_a_core_each_even_when_those_with_one_must_wait(trials):
    queued = trials()
    assert (queued.add(50), queued.add(9, with_model=False)) == (32, 34)


def test_a_number_of_jobs_that_is_set_is_never_passed(trials):
    assert trials(capacity=Capacity.of(Config(jobs=3))).add(50) == 3


@pytest.mark.parametrize(("files", "count"), [(VERSION_2, 3), ({"proc/meminfo": "MemAvailable: 9 kB"}, 1)])
def test_short_memory_means_fewer_trials_but_never_none(trials, files, count):
    assert trials(MEMINFO | files).add(50) == count


def test_throttling_halves_the_trials_once_and_they_recover(trials):
    queued = trials()
    assert (queued.add(200), queued.send(THROTTLED)) == (32, 32)
    assert [queued.end_all() for _ in range(3)] == [16, 24, 32]


def test_a_provider_that_always_throttles_gets_one_trial_at_a_time(trials):
    queued = trials()
    queued.status = THROTTLED
    assert [queued.add(50), queued.end_all(), queued.end_all()] == [2, 1, 1]


def test_a_stopped_trial_leaves_the_queue_without_waiting_for_room(trials):
    queued = trials(capacity=Capacity(1))
    queued.add(3)
    queued.stop.set()
    queued.settled()
    assert [task.done() for task in queued.tasks] == [False, True, True]
