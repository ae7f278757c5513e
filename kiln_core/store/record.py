"""The header fields and the validation that every .kiln file shares."""

import getpass
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from kiln_core.store.errors import InvalidArtifact, LoadError
from kiln_core.store.names import checked_name, new_id
from kiln_core.store.reading import Document


def current_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "unknown"


def now() -> datetime:
    return datetime.now().astimezone()


def _with_offset(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.astimezone()


def _encodable(text: str) -> str:
    text.encode()
    return text


Text = Annotated[str, AfterValidator(_encodable)]


class Record(BaseModel):
    """The header of a .kiln file. A bad value raises InvalidArtifact, on assignment too."""

    model_config = ConfigDict(extra="forbid", validate_assignment=True, defer_build=True)

    kind: ClassVar[str]
    stem: ClassVar[str]
    """The name of its file without `.kiln`, and the `model_type` inside."""

    v: Literal[1] = Field(default=1, repr=False)
    id: str = Field(default_factory=new_id)
    created_at: Annotated[datetime, AfterValidator(_with_offset)] = Field(
        default_factory=now, repr=False
    )
    created_by: str = Field(default_factory=current_user, repr=False)
    name: Annotated[str, AfterValidator(checked_name)]
    path: Path | None = Field(default=None, exclude=True, repr=False)
    """Its .kiln file, once it is saved."""

    def __init__(self, /, **fields: Any) -> None:
        if fields.get("model_type") == self.stem:
            del fields["model_type"]
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise self._explain(error) from None

    def __setattr__(self, name: str, value: Any) -> None:
        try:
            super().__setattr__(name, value)
        except ValidationError as error:
            raise self._explain(error) from None

    @classmethod
    def _explain(cls, error: ValidationError) -> InvalidArtifact:
        found = []
        for detail in error.errors():
            cause = detail.get("ctx", {}).get("error")
            place = ".".join(map(str, detail["loc"]))
            if isinstance(cause, InvalidArtifact):
                found.append(cause)
            elif detail["type"] != "default_factory_not_called":
                text = str(cause or detail["msg"]).rstrip(".")
                if cause is None and detail["type"] not in ("missing", "extra_forbidden"):
                    text += f", not {detail['input']!r:.80}"
                found.append(InvalidArtifact(f"{place}: {text}.", place.partition(".")[0]))
        return InvalidArtifact(" ".join(map(str, found)), found[0].field, found[0].line)

    @classmethod
    def from_record(cls, path: Path, document: Document) -> Self:
        """Validate the fields that we know in a file."""
        known = {key: document[key] for key in cls.model_fields if key in document}
        try:
            return cls(**known | {"path": path})
        except InvalidArtifact as error:
            raise LoadError(path, str(error)) from None

    @property
    def folder(self) -> Path | None:
        return self.path and self.path.parent


def header() -> Document:
    """Return the first keys of a new file."""
    made = now().isoformat().replace("+00:00", "Z")
    return {"v": 1, "id": new_id(), "created_at": made, "created_by": current_user()}
