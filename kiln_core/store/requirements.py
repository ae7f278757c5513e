"""The record of the packages and grants that an artifact needs. It installs and grants nothing."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints

ELSEWHERE = "?"
"""The stand-in for a path that lies outside the project's surroundings, and is not recorded."""

# These end up in a command that the user is shown, so none may be an option or an address.
_Package = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")]
_Version = Annotated[str, StringConstraints(pattern=r"^[0-9][0-9A-Za-z.]{0,39}$")]
_Variable = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f=]+$")]
_Path = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f]+$")]


class Requirements(BaseModel):
    """The packages that an artifact imported and the grants that it had, when it was saved."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    packages: dict[_Package, _Version] = {}
    unpublished: list[_Package] = []
    """Packages that were installed from a folder or an address. An index may have a namesake."""
    net: bool = False
    read: list[_Path] = []
    """The paths granted for reading, each relative to the project's folder, or ELSEWHERE."""
    write: list[_Path] = []
    env: list[_Variable] = []

    def with_grants_of(self, other: "Requirements") -> "Requirements":
        lists = {
            name: sorted({*getattr(self, name), *getattr(other, name)})
            for name in ("read", "write", "env")
        }
        return self.model_copy(update=lists | {"net": self.net or other.net})
