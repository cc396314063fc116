"""The config's `[dependencies]` table."""

from typing import Annotated

from packaging.utils import canonicalize_name
from pydantic import AfterValidator

from skill_oracle.oracle.skills.dependency_table import Package, table
from skill_oracle.proto.errors import BadInput
from skill_oracle.rules.schema.rule_file import Strict
from skill_oracle.sandbox.packages import debian, npm, pypi


def package_of(registry: str, text: str) -> Package:
    """Read a package as its registry's client takes it. Raises BadInput for a URL, a path or an option."""
    if registry == "pypi":
        requirement = pypi.requirement(text)
        extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
        return Package(registry, canonicalize_name(requirement.name), f"{extras}{requirement.specifier}")
    if registry == "npm":
        name, _, versions = text[1:].partition("@")
        npm.check(text[:1] + name, versions)
        return Package(registry, text[:1] + name, versions.strip())
    debian.check(text)
    return Package(registry, text)


def _valid_in(registry: str) -> AfterValidator:
    def check(text: str) -> str:
        try:
            package_of(registry, text)
        except BadInput as error:
            raise ValueError(str(error).rstrip(".")) from None
        return text

    return AfterValidator(check)


def _known_stack(name: str) -> str:
    if name not in table().heavy:
        raise ValueError(f"{name!r} is not a heavy stack. Those are {', '.join(table().heavy)}")
    return name


class DependencySettings(Strict):
    """The packages that the operator adds to those which are worked out from a skill."""

    pypi: tuple[Annotated[str, _valid_in("pypi")], ...] = ()
    npm: tuple[Annotated[str, _valid_in("npm")], ...] = ()
    debian: tuple[Annotated[str, _valid_in("debian")], ...] = ()
    # The heavy stacks that a skill gets if it needs them.
    heavy: tuple[Annotated[str, AfterValidator(_known_stack)], ...] = ()
    # Whether packages are worked out from a skill's imports and commands.
    infer: bool = True

    def packages(self) -> list[Package]:
        given = {"debian": self.debian, "pypi": self.pypi, "npm": self.npm}
        return [package_of(registry, text) for registry, texts in given.items() for text in texts]

    def allowed_stacks(self) -> frozenset[str]:
        """Return the heavy stacks that may be installed.

        Listing a heavy package allows its whole stack, and torch also allows CUDA, because PyPI's torch depends on it.
        """
        stacks = {*self.heavy, *map(table().stack_of, self.packages())} - {""}
        return frozenset(stacks | {"cuda"} if "torch" in stacks else stacks)
