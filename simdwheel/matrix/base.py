"""What all sections of matrix.yaml share: strict keys, and forgiving values."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationInfo,
    model_validator,
)

from simdwheel.errors import suggest
from simdwheel.levels import LEVELS, find_level


class KeyedError(ValueError):
    """Names the keys, below the section, whose line the message should point at."""

    def __init__(self, keys: tuple[str, ...], message: str) -> None:
        super().__init__(message)
        self.keys = keys


class MatrixSection(BaseModel):
    """A mapping in matrix.yaml. Every scalar arrives as text, so `3.10` and `OFF` stay as typed."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if data is None:
            return {}
        if not isinstance(data, dict):
            return data
        fields = {}
        for key, value in data.items():
            name = key.lower().replace("-", "_")
            if name not in cls.model_fields:
                raise KeyedError((key,), f"unknown key. {suggest(key, cls.model_fields)}")
            if name in fields:
                raise KeyedError((key,), "this key is given twice.")
            if value is not None:
                fields[name] = value
        return fields


def folder_of(info: ValidationInfo) -> Path:
    """The folder that relative paths start from: that of the matrix file."""
    return Path((info.context or {}).get("folder", ".")).absolute()


def _level_name(name: str) -> str:
    if level := find_level(name):
        return level.name
    raise ValueError(f"'{name}' is not a level. {suggest(name, LEVELS)}")


def _anchored(path: Path, info: ValidationInfo) -> Path:
    return folder_of(info) / Path(str(path).replace("\\", "/")).expanduser()


def _empty_as_text(data: Any) -> Any:
    if isinstance(data, dict):
        return {name: "" if value is None else value for name, value in data.items()}
    return data


def _options_split(entries: tuple[str, ...]) -> tuple[str, ...]:
    """As in a requirements file, an option shares a line with its value: `-r tests.txt`."""
    words: list[str] = []
    for entry in entries:
        words += entry.split(maxsplit=1) if re.match(r"-[\w-]+\s", entry) else [entry]
    return tuple(words)


one_or_more = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
lower_case = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

LevelName = Annotated[str, AfterValidator(_level_name)]
LocalPath = Annotated[Path, AfterValidator(_anchored)]
Names = Annotated[tuple[str, ...], one_or_more]
PipArguments = Annotated[Names, AfterValidator(_options_split)]
Words = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value),
]
Variables = Annotated[dict[str, str], BeforeValidator(_empty_as_text)]
