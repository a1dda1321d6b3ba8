"""The sections of matrix.yaml."""

import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from simdwheel.cpus import Cpu, find_cpu, parse_cpu
from simdwheel.cpus.designs import find_design
from simdwheel.errors import UsageError, suggest
from simdwheel.levels import LEVELS, Level, find_level
from simdwheel.matrix.base import (
    KeyedError,
    LevelName,
    LocalPath,
    MatrixSection,
    Names,
    PipArguments,
    Variables,
    Words,
    folder_of,
    lower_case,
    one_or_more,
)
from simdwheel.matrix.bench import BenchSettings, WorkloadSpec
from simdwheel.matrix.execution import Execution
from simdwheel.matrix.policy import FUSED, LABELLED, PLAIN, Policy
from simdwheel.matrix.ports import moved_patch, port_folders
from simdwheel.matrix.source import SourceSpec
from simdwheel.matrix.yaml import read_yaml

NATIVE = "native"
"""As a variant's `cpu`: that of the machine that builds."""


def _safe_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]+([._-][A-Za-z0-9]+)*", name):
        raise ValueError("a name is letters and digits, joined by '.', '_' or '-'")
    return name.lower()


def _python_version(text: str) -> str:
    if not re.fullmatch(r"3\.\d\d?t?", text):
        raise ValueError(f"'{text}' is not a Python version, such as 3.12 or 3.13t")
    return text


def _cpu_flags(flags: tuple[str, ...]) -> tuple[str, ...]:
    for flag in flags:
        if not re.fullmatch(r"-m[\w.=+-]+|[-/]arch:[\w.]+", flag):
            raise ValueError(f"'{flag}' is not a CPU flag, such as -mpopcnt")
    return flags


def _variable_patterns(words: tuple[str, ...]) -> tuple[str, ...]:
    patterns = tuple(name for word in words for name in word.split(",") if name)
    for pattern in patterns:
        if not re.fullmatch(r"!?[\w*?]+", pattern):
            raise ValueError(f"'{pattern}' is not the name of a variable. Values go under `env`")
    return patterns


_parsed_cpu = cache(parse_cpu)


def names_a_cpu(word: str) -> bool:
    """Whether a word that is no level stands for one CPU, such as `native` or `zen3`."""
    return word.lower() in ("host", NATIVE) or bool(not find_level(word) and find_cpu(word))


def _name_for_cpu(word: str) -> str:
    """The variant's name for a CPU that the matrix does not list: `Ivy Bridge` gives ivybridge."""
    if word.lower() in ("host", NATIVE):
        return NATIVE
    if design := find_design(word):
        return design.name
    text = Path(word).stem if Path(word).is_file() else word
    return "-".join(re.findall(r"[a-z0-9]+", text.lower())) or "cpu"


def label_of(variant: str, python: str | None) -> str:
    """The name of a variant for one Python of the axis."""
    return f"{variant}-py{python}" if python else variant


_comma_list = BeforeValidator(
    lambda it: re.split(r"[,\s]+", it.strip()) if isinstance(it, str) else it
)
Name = Annotated[str, AfterValidator(_safe_name)]
Pythons = Annotated[tuple[Annotated[str, AfterValidator(_python_version)], ...], _comma_list]
RecipeName = Literal["pep517", "torch", "tensorflow", "tflite"]


class Variant(MatrixSection):
    """One way to build a project. Plain text stands for `level`, or for `cpu`."""

    level: LevelName
    """The SIMD level. It may be left out where the variant's name is a level, or with `cpu`."""
    cpu: str | None = None
    """One CPU to build for, as `--cpu` names it: native, zen3, a product, or a file of lscpu."""
    flags: Words = ()
    """More compiler flags, placed after the project's own."""
    env: Variables = Field(default_factory=dict)
    """Environment variables for the build."""
    compiler: str | None = None
    """The C compiler, such as clang or aarch64-linux-gnu-gcc. C++ and Fortran follow it."""
    python: str | None = None
    """The Python version to build for, or the path of an interpreter."""

    @property
    def target(self) -> Level:
        """The level, as an object."""
        return LEVELS[self.level]

    @property
    def target_cpu(self) -> Cpu | None:
        """The CPU, as an object."""
        return _parsed_cpu(self.cpu) if self.cpu else None

    @model_validator(mode="before")
    @classmethod
    def _level_of_the_cpu(cls, data: Any, info: ValidationInfo) -> Any:
        given = {key.lower(): key for key in data} if isinstance(data, dict) else {}
        if not isinstance(name := data.get(given.get("cpu")) if given else None, str):
            return data
        file = folder_of(info) / name
        if name.lower() in ("host", NATIVE):
            name = NATIVE
        elif file.is_file():
            name = str(file)
        try:
            cpu = _parsed_cpu(name)
        except UsageError as error:
            raise KeyedError(("cpu",), str(error)) from error
        if cpu.level is None or cpu.is_a_level:
            raise KeyedError(("cpu",), f"'{name}' is not one x86-64 or aarch64 CPU. Use `level`.")
        if (level := data.get(given.get("level"))) and find_level(str(level)) is not cpu.level:
            raise KeyedError(("level",), f"{cpu.name} has {cpu.level}. Leave this out.")
        return data | {given["cpu"]: name, given.get("level", "level"): cpu.level.name}


class Baseline(MatrixSection):
    """What a speedup is measured against. Plain text is a variant, or else a wheel."""

    variant: Name | None = None
    wheel: str | None = None
    """A wheel file, or a requirement whose published wheel is downloaded."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        return {"wheel" if re.search(r"[=<>~@/]|\.whl$", data) else "variant": data}

    @field_validator("wheel")
    @classmethod
    def _anchor_file(cls, wheel: str, info: ValidationInfo) -> str:
        is_file = wheel.endswith(".whl") and "://" not in wheel
        return str(folder_of(info) / wheel.replace("\\", "/")) if is_file else wheel

    @model_validator(mode="after")
    def _one_of_two(self) -> Self:
        if (self.variant is None) == (self.wheel is None):
            raise ValueError("give either 'variant' or 'wheel'")
        return self


class Project(MatrixSection):
    """Something to build."""

    port: Annotated[str | None, lower_case] = None
    """A folder of builders/ports/, whose port.yaml supplies every key that is not given here."""
    source: SourceSpec
    recipe: Annotated[RecipeName, lower_case] = "pep517"
    """How to build it."""
    patches: Annotated[
        tuple[Annotated[LocalPath, AfterValidator(moved_patch)], ...], one_or_more
    ] = ()
    """Patch files, applied with -p1 to a copy of the source."""
    prepare: Names = ()
    """Shell commands to run in that copy before the build."""
    options: Variables = Field(default_factory=dict)
    """Settings for the recipe. For pep517 they go to the backend as config settings."""
    env: Variables = Field(default_factory=dict)
    """Environment variables for the build."""
    pass_env: Annotated[Words, AfterValidator(_variable_patterns)] = ()
    """More variables that the build, workload and tests get from the shell. `MY_*` takes many."""
    exclude: Names = ()
    """Files that are no part of the source, as patterns such as those of .gitignore."""
    needs: Names = ()
    """Programs, and headers such as jpeglib.h, to look for before the build."""
    keep: Names = ()
    """Files that keep their own lower flags, such as a CPU check. Patterns may hold `*`."""
    remove_flags: Annotated[Words, AfterValidator(_cpu_flags)] = ()
    """CPU flags to take off every compiler call, such as one taken from the builder's CPU."""
    dispatched: Names = ()
    """Files with higher flags of their own, whose code runs only behind a CPU check."""
    repair: bool | None = None
    """In place of the policy's."""
    repair_command: Words = ()
    """A command to run in place of auditwheel, with {wheel} and {dest_dir} in it."""
    unbundled: Names = ()
    """Libraries that repair leaves out of the wheel, as another package provides them."""
    requires: PipArguments = ()
    """Packages to install beside the wheel under emulation, to pin its dependencies."""
    smoke_test: str | None = None
    """Python code to run under emulation, in place of the import and a step of the workload."""
    test_command: str | None = None
    """A shell command that tests the wheel to publish, at each level. {project} is the source."""
    test_requires: PipArguments = ()
    """Packages to install beside the wheel for that command."""
    pythons: Pythons = ()
    """In place of the matrix's."""
    execution: Execution = Execution()
    baseline: Baseline | None = None
    workload: WorkloadSpec | None = None
    bench: BenchSettings = BenchSettings()

    @property
    def dockerfiles(self) -> list[Path]:
        """Its own Dockerfile, if the build uses one."""
        file = self.execution.dockerfile
        return [file] if file and self.execution.executor != "host" else []

    @model_validator(mode="before")
    @classmethod
    def _from_port(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        given = {key.lower().replace("-", "_"): it for key, it in data.items() if it is not None}
        if not isinstance(name := given.get("port"), str):
            return data
        if (folder := port_folders().get(name.lower())) is None:
            raise KeyedError(("port",), f"'{name}' is not a port. {suggest(name, port_folders())}")
        port = cls.model_validate(read_yaml(folder / "port.yaml")[0], context={"folder": folder})
        merged = {key: getattr(port, key) for key in port.model_fields_set} | given
        for key in ("options", "env"):
            if isinstance(given.get(key), dict):
                merged[key] = getattr(port, key) | given[key]
        if isinstance(given.get("execution"), dict):
            merged["execution"] = port.execution.model_dump(exclude_unset=True) | given["execution"]
        source = given.get("source")
        if (
            isinstance(source, dict)
            and list(source) == ["extra"]
            and isinstance(source["extra"], dict)
        ):
            extra = port.source.extra | source["extra"]
            merged["source"] = port.source.model_dump(exclude_unset=True) | {"extra": extra}
        return merged


class Matrix(MatrixSection):
    """A whole matrix.yaml."""

    version: int = Field(default=1, ge=1)
    """The format of this file."""
    variants: dict[Name, Variant] = Field(min_length=1)
    projects: dict[Name, Project] = Field(min_length=1)
    default: Name | None = None
    """The project to build when none is named. Otherwise it is the first."""
    pythons: Pythons = ()
    """The CPython versions to build each variant for. Left out, it is the one that runs this."""
    baseline: Baseline | None = None
    policy: Policy = Policy()

    _path: Path = PrivateAttr(default=Path("matrix.yaml"))

    @model_validator(mode="before")
    @classmethod
    def _not_too_new(cls, data: Any) -> Any:
        """This comes first, as a newer file has keys that would be reported as mistakes."""
        version = str(data.get("version")) if isinstance(data, dict) else ""
        if version.isdecimal() and int(version) > 1:
            raise KeyedError(
                ("version",), f"this is format {version}. Upgrade simdwheel to read it."
            )
        return data

    @field_validator("variants", mode="before")
    @classmethod
    def _fill_in_levels(cls, data: Any) -> Any:
        if isinstance(data, str):
            data = re.split(r"[,\s]+", data.strip())
        if isinstance(data, list) and all(isinstance(name, str) for name in data):
            data = dict.fromkeys(data)
        if not isinstance(data, dict):
            return data
        return {name: _with_level(name, settings) for name, settings in data.items()}

    @model_validator(mode="after")
    def _names_exist(self, info: ValidationInfo) -> Self:
        self._path = (info.context or {}).get("path", self._path)
        waived = [(("policy", "waivers"), waiver.project) for waiver in self.policy.waivers]
        for key, name in [(("default",), self.default), *waived]:
            if name and name.lower() not in self.projects:
                raise KeyedError(key, f"'{name}' is not a project. {suggest(name, self.projects)}")
        for key, name in self._variant_references():
            if name and self._variant_key(name) is None:
                advice = suggest(name, self.variants)
                raise KeyedError(key, f"'{name}' is not a variant. {advice}")
        has_axis = self.pythons or any(project.pythons for project in self.projects.values())
        released = [self._variant_key(name) for name in self.policy.variants] or self.variants
        for name, variant in self.variants.items():
            if variant.cpu and self.policy.publish and name in released:
                message = "a wheel for one CPU cannot be published. Leave it out of the release."
                raise KeyedError(("variants", name), message)
            if has_axis and variant.python:
                raise KeyedError(("variants", name, "python"), "this cannot go with `pythons`.")
            if self.policy.publish and (name in (FUSED, PLAIN) or name.endswith(LABELLED)):
                raise KeyedError(("variants", name), "this name is kept for a wheel to publish.")
        return self

    def _variant_references(self) -> list[tuple[tuple[str, ...], str | None]]:
        references: list[tuple[tuple[str, ...], str | None]] = []
        if self.baseline:
            references.append((("baseline",), self.baseline.variant))
        for name, project in self.projects.items():
            if project.baseline:
                references.append((("projects", name, "baseline"), project.baseline.variant))
        references += [(("policy", "variants"), name) for name in self.policy.variants]
        return references + [(("policy", "waivers"), w.variant) for w in self.policy.waivers]

    def _variant_key(self, name: str) -> str | None:
        if name.lower() in self.variants:
            return name.lower()
        level = find_level(name)
        return next((key for key in self.variants if level and find_level(key) is level), None)

    @property
    def path(self) -> Path:
        """The file that it was read from."""
        return self._path

    def variant(self, name: str) -> tuple[str, Variant]:
        """A variant with its proper name. Any level or CPU serves as one, listed or not."""
        if key := self._variant_key(name):
            return key, self.variants[key]
        if level := find_level(name):
            return level.name, Variant(level=level.name)
        if names_a_cpu(name) or Path(name).is_file():
            return self._variant_for_cpu(name)
        raise UsageError(
            f"'{name}' is not a variant in {self.path}. {suggest(name, self.variants)}"
        )

    def _variant_for_cpu(self, word: str) -> tuple[str, Variant]:
        key = _name_for_cpu(word)
        cpu = key if key == NATIVE or find_design(word) else word
        _parsed_cpu(cpu)  # A file that describes no CPU is a usage error, and no fault of a matrix.
        variant = Variant.model_validate({"cpu": cpu})
        listed = self.variants.get(key)
        if listed and listed.target_cpu == variant.target_cpu:
            return key, listed
        is_taken = listed or find_level(key) or key in (FUSED, PLAIN)
        return (f"cpu-{key}" if is_taken else key), variant

    def project(self, name: str | None = None) -> tuple[str, Project]:
        """A project with its proper name. None means the default."""
        key = (name or self.default or next(iter(self.projects))).lower()
        if key not in self.projects:
            advice = suggest(key, self.projects)
            raise UsageError(f"'{name}' is not a project in {self.path}. {advice}")
        return key, self.projects[key]

    def pythons_of(self, project: Project) -> tuple[str, ...]:
        """The project's axis of Python versions, oldest first. It may have none."""
        versions = sorted(set(project.pythons or self.pythons))
        return tuple(sorted(versions, key=lambda version: int(version[2:].rstrip("t"))))

    def baseline_of(self, project: Project) -> Baseline:
        """The project's baseline, or the matrix's, or else the lowest variant."""
        lowest = min(self.variants, key=lambda name: self.variants[name].target.rank)
        return project.baseline or self.baseline or Baseline(variant=lowest)


def _with_level(name: str, settings: Any) -> Any:
    if isinstance(settings, str):
        return {"cpu" if names_a_cpu(settings) else "level": settings}
    if settings is None or isinstance(settings, dict):
        settings = settings or {}
        if not any(key.lower() in ("level", "cpu") for key in settings):
            return {**settings, "cpu" if names_a_cpu(name) else "level": name}
    return settings
