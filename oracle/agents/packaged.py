"""The base class of the agents that are installed from their makers' packages."""

import dataclasses
import posixpath
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

from skill_oracle.oracle.agents.agent import Agent, copies, passages, reference_passages, reference_text, skill_folder
from skill_oracle.oracle.agents.installation import Installation
from skill_oracle.oracle.agents.models import ModelAccess, Provider
from skill_oracle.oracle.agents.plugin_entry import PluginEntry, plugin_entry
from skill_oracle.oracle.config import AgentSettings, Network
from skill_oracle.oracle.skills.skill import ParsedSkill
from skill_oracle.oracle.tasks.task import DEFAULT_TASK, Task
from skill_oracle.proto import bundle
from skill_oracle.proto.errors import BadInput
from skill_oracle.proto.wire import digest_of
from skill_oracle.sandbox.spec import HOME, Mount, SeedFile, TrialSpec


def model_scope(agent: str, model: str, settings: AgentSettings) -> str:
    others = f", or on {' or '.join(settings.other_models)} where it asked for that" if settings.other_models else ""
    return f"{agent} ran each task on the model {model}{others}. Another agent, model or task may behave otherwise."


class PackagedAgent(Agent):
    """An agent that is installed from its maker's package and calls a model through the gateway."""

    # The agent's name. Its data file is rules/pack/agents/PROFILE.yaml.
    profile: ClassVar[str]
    # One pinned requirement or comment on each line. Every package must be listed, since pip installs no others.
    requirements: ClassVar[str]
    skills_folder: ClassVar[str] = f"{HOME}/.agents/skills"
    has_model = True
    takes_follow_ups = True
    # Whether the agent's requests hold the reference files before SKILL.md. The gateway confirms that the skill was
    # loaded by looking for both in order.
    references_first: ClassVar[bool] = False
    # The kinds of a plugin's document that the agent can be told to start with. It is empty if it loads no plugins.
    plugin_documents: ClassVar[tuple[str, ...]] = ()
    # The settings of the command profile that this agent does not take.
    command_only: ClassVar[frozenset[str]] = frozenset(("wire_format", "folder", "skills_folder", "state"))

    def __init__(self, name: str, settings: AgentSettings, network: Network) -> None:
        if unusable := settings.model_fields_set & self.command_only:
            raise ValueError(f"`{min(unusable)}` is only for the command profile")
        self.name, self.settings, self.place = name, settings, f"/opt/{self.profile}"
        others = (self.choose_model(other)[0] for other in settings.other_models)
        self.access = ModelAccess(name, *self.choose_model(settings.model), settings, network, others)
        self.model = settings.model or self.access.name
        self.scope = model_scope(self.profile, self.model, settings)

    @abstractmethod
    def choose_model(self, given: str) -> tuple[str, Provider]:
        """Return the model's name as requests give it, and its provider. `given` is the config's `model`."""

    @abstractmethod
    def launch(self, skill: ParsedSkill | None, folder: str, task: Task, documents: str = "") -> TrialSpec:
        """Return the command line, variables and files that start the agent with the skill in `folder` loaded.

        `documents` must reach the model too, unchanged. It may be too long for a command line.
        """

    @abstractmethod
    def continued(self, launch: TrialSpec, follow_ups: Sequence[str]) -> TrialSpec:
        """Return `launch`, changed so that the user says each of these in turn, in the same conversation."""

    def skill_files(self, skill: ParsedSkill, folder: str) -> tuple[SeedFile, ...]:
        """Return the skill's files as this agent finds them in `folder`."""
        return copies(skill, folder)

    def plugin_folder(self, entry: PluginEntry) -> str:
        return skill_folder(entry.plugin)

    def with_plugin(self, launch: TrialSpec, entry: PluginEntry) -> TrialSpec:
        """Return `launch`, changed so that the agent loads the plugin from `plugin_folder`."""
        return launch

    @cached_property
    def _installation(self) -> Installation:
        return Installation(self.profile, self.requirements)

    @cached_property
    def digest(self) -> str:
        launch = self.launch(None, "", DEFAULT_TASK)
        return digest_of(self._installation.digest, self.access.identity, launch.argv, launch.env, self.settings.env)

    def install(self) -> None:
        self._installation.ensure()

    def check(self) -> None:
        if not self._installation.folder.is_dir():
            raise BadInput(f"The agent {self.profile} is not installed. Run `skill-oracle setup --agent {self.name}`.")
        self.access.check()

    def spec(self, skill: ParsedSkill | None, task: Task, references: Sequence[str] = ()) -> TrialSpec:
        if skill and skill.plugin and self.plugin_documents:
            entry = plugin_entry(skill, references, self.plugin_documents)
            folder = self.plugin_folder(entry)
            documents = reference_text(skill, folder, [path for path in references if path != entry.path])
            skill = dataclasses.replace(entry.document, name=f"{entry.plugin_name}:{entry.name}")
            launch = self.with_plugin(
                self.launch(skill, f"{folder}/{posixpath.dirname(entry.path)}", task, documents), entry
            )
            files = self._plugin_files(entry, folder)
        else:
            folder = skill_folder(skill, self.skills_folder) if skill else ""
            documents = reference_text(skill, folder, references)
            launch = self.launch(skill, folder, task, documents)
            files = self.skill_files(skill, folder) if skill else ()
        launch = self.continued(launch, task.follow_ups) if task.follow_ups else launch
        own, given = passages(skill, folder), reference_passages(documents)
        model = self.access.model(given + own if self.references_first else own + given)
        return dataclasses.replace(
            launch,
            files=launch.files + files,
            env={**launch.env, **self.settings.env},
            skill_folder=folder,
            mounts=(Mount(str(self._installation.folder), self.place),),
            model=dataclasses.replace(model, follow_ups=task.follow_ups),
            profile=self.profile,
        )

    def _plugin_files(self, entry: PluginEntry, folder: str) -> tuple[SeedFile, ...]:
        """Return the plugin's files. The document that is invoked is prepared as a skill's SKILL.md would be."""
        prepared = next(one for one in self.skill_files(entry.document, "") if one.path == f"/{bundle.MANIFEST}")
        return tuple(
            dataclasses.replace(seed, content=prepared.content) if file.path == entry.path else seed
            for file, seed in zip(entry.plugin.skill.files, copies(entry.plugin, folder), strict=True)
        )
