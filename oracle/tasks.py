"""Tasks, and the suites that they come in."""

from dataclasses import dataclass

from skill_oracle.proto.wire import digest_of


@dataclass(frozen=True)
class Task:
    name: str
    digest: str


@dataclass(frozen=True)
class Suite:
    name: str
    tasks: tuple[Task, ...]

    @property
    def digest(self) -> str:
        return digest_of([(task.name, task.digest) for task in self.tasks])


# The default world as it is. The image's digest covers what is in it.
SUITES = {"default": Suite("default", (Task("default", digest_of("default world")),))}
