"""The `source` section of a project."""

import re
from pathlib import Path
from typing import Any, Self

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import Field, ValidationInfo, model_validator

from simdwheel.matrix.base import LocalPath, Section, folder_of

ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".tar", ".zip")
_KINDS = ("path", "url", "git", "requirement", "debian", "embedded")


class SourceSpec(Section):
    """Where the code comes from. Plain text is a folder, archive, URL or requirement."""

    path: LocalPath | None = None
    """A folder or an archive."""
    url: str | None = None
    """An archive to download."""
    git: str | None = None
    """A repository to clone."""
    ref: str | None = None
    """The tag, branch or commit to check out."""
    submodules: bool = True
    requirement: str | None = None
    """A package whose sdist is downloaded, such as hnswlib==0.8.0."""
    debian: str | None = None
    """A file in Debian's pool, fetched from the mirror that apt uses."""
    sha256: str | None = None
    """The digest that an archive must have."""
    embedded: str | None = None
    """A project that ships with simdwheel: demo."""
    extra: dict[str, "SourceSpec"] = Field(default_factory=dict)
    """More sources, by the folder of the tree that each is placed in."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any, info: ValidationInfo) -> Any:
        return _classify(data, folder_of(info)) if isinstance(data, str) else data

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(f"give exactly one of: {', '.join(_KINDS)}")
        if self.ref and not self.git:
            raise ValueError("'ref' belongs with 'git'")
        if self.requirement and not _is_requirement(self.requirement):
            raise ValueError(f"'{self.requirement}' is not a requirement, such as hnswlib==0.8.0")
        for folder in map(Path, self.extra):
            if folder.is_absolute() or ".." in folder.parts:
                raise ValueError(f"'{folder}' must be a folder inside the source tree")
        return self

    def __str__(self) -> str:
        origin = next(str(value) for kind in _KINDS if (value := getattr(self, kind)))
        return f"{origin}@{self.ref}" if self.ref else origin

    @property
    def project_name(self) -> str:
        """A name for a project that has only this source to go by."""
        if self.requirement:
            name = Requirement(self.requirement).name
        else:
            place = self.path.resolve() if self.path else Path(self.git or str(self))
            name = re.sub(r"(-\d.*)?(\.git|\.tar(\.\w+)?|\.tgz|\.zip)$", "", place.name)
        return "-".join(re.findall(r"[a-z0-9_]+", name.lower())) or "project"


def _is_requirement(text: str) -> bool:
    try:
        Requirement(text)
    except InvalidRequirement:
        return False
    return True


def _classify(text: str, folder: Path) -> dict[str, str | None]:
    if (folder / text).exists():
        return {"path": text}
    if "://" in text and text.endswith(ARCHIVE_SUFFIXES):
        return {"url": text}
    if "://" in text or text.startswith("git@"):
        # As in pip, a ref follows an @ in the path. An earlier @ belongs to a user name.
        match = re.fullmatch(r"(?:git\+)?((?:[\w+]+://[^/]*/|git@)[^@]*)(?:@(.+))?", text)
        return {"git": match[1], "ref": match[2]} if match else {"git": text}
    if _is_requirement(text) and not text.endswith(ARCHIVE_SUFFIXES):
        return {"requirement": text}
    return {"path": text}
