"""The `workload` and `bench` sections of a project."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from simdwheel.matrix.base import (
    LevelName,
    LocalPath,
    MatrixSection,
    Names,
    PipArguments,
    Variables,
    Words,
    folder_of,
    lower_case,
)

SUITE = "pytest-benchmark"
"""The workload whose arguments are pytest's. It is also the package that such a suite needs."""

_DEVICE = re.compile(r"(cpu|gpu|cuda|xpu|mps)(:\d+)?")
# A file's path may hold spaces, so it runs up to `.py`. After a suite's name, files are arguments.
_NAME_AND_ARGS = re.compile(
    rf"({SUITE}|(?:(?!\s-).)*?\.py|\S+)(?:\s+(.*))?", re.IGNORECASE | re.DOTALL
)


def _as_list(value: Any) -> Any:
    """An axis may be a list, one value, or values between commas."""
    if isinstance(value, str):
        return [word.strip() for word in value.split(",")]
    return value if isinstance(value, list | tuple) else [value]


def _none_as_nothing(value: Any) -> Any:
    return None if isinstance(value, str) and value.lower() in ("", "none") else value


def _device(name: str) -> str:
    if not _DEVICE.fullmatch(name):
        raise ValueError(f"'{name}' is not a device. Choose from: cpu, cuda, xpu, mps, gpu.")
    return name


def _pattern(text: str) -> str:
    try:
        groups = re.compile(text).groups
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error
    if groups != 1:
        raise ValueError("needs exactly one group, around the value, as in 'took ([0-9.]+) ms'")
    return text


def _variables(variables: dict[str, str]) -> dict[str, str]:
    for name, value in variables.items():
        if not re.fullmatch(r"[^=\0]+", name) or "\0" in value:
            raise ValueError(f"'{name}={value}' cannot be an environment variable")
    return variables


def is_file(name: str) -> bool:
    """Whether a workload's or an extension's name is that of a Python file."""
    return name.lower().endswith(".py")


def _anchored_if_file(name: str, info: ValidationInfo) -> str:
    if not is_file(name):
        return name
    return str(folder_of(info) / Path(name.replace("\\", "/")).expanduser())


_axis = BeforeValidator(_as_list)
_optional = BeforeValidator(_none_as_nothing)

Precision = Literal["fp32", "bf16", "fp16", "int8"]
Pattern = Annotated[str, AfterValidator(_pattern)]
NameOrFile = Annotated[str, AfterValidator(_anchored_if_file)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Threads = Annotated[int, Field(ge=1)]


class WorkloadSpec(MatrixSection):
    """What to run. Plain text stands for `name`, and may go on with `args`."""

    name: NameOrFile = ""
    """A built-in workload, or a Python file that defines `run()`."""
    args: Words = ()
    """Arguments for the workload, such as the flags of tf_cnn_benchmarks."""
    requires: PipArguments = ()
    """Packages to install beside the wheel."""
    checkout: LocalPath | None = None
    """A clone of tensorflow/benchmarks to use in place of the pinned one."""
    command: Words = ()
    """A command to run in place of `name`. It prints its own figure."""
    metric: Pattern | None = None
    """A regular expression whose group is the command's figure. The last match counts."""
    better: Annotated[Literal["higher", "lower"], lower_case] | None = None
    """Whether the figure is a rate (`higher`) or a time (`lower`)."""
    unit: str = ""
    """The figure's unit, for reports."""
    result: Pattern | None = None
    """A regular expression whose group is what the command computed. Every match is compared."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any, info: ValidationInfo) -> Any:
        data = {"name": data} if isinstance(data, str) else data
        name = data.get("name") if isinstance(data, dict) and not data.get("args") else None
        if not isinstance(name, str) or (is_file(name) and (folder_of(info) / name).exists()):
            return data
        if match := _NAME_AND_ARGS.fullmatch(name.strip()):
            return {**data, "name": match[1], "args": shlex.split(match[2] or "")}
        return data

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.name) == bool(self.command):
            raise ValueError("a workload needs either a name or a command")
        if self.command and not (self.metric and self.better):
            # Guessing the direction would turn a slowdown into a speedup.
            raise ValueError("a command needs a metric, and better: higher or lower")
        if self.name == SUITE and SUITE not in self.requires:
            object.__setattr__(self, "requires", (*self.requires, SUITE))  # The model is frozen.
        if self.name and (self.metric or self.better or self.result):
            raise ValueError("metric, better and result go with a command, not with a name")
        return self


class Extension(MatrixSection):
    """Extra packages, and the hook that switches them on. Plain text stands for `name`."""

    name: NameOrFile
    """`ipex`, `itex`, or a Python file that may define `setup()` and `optimize(model, options)`."""
    requires: PipArguments = ()
    """Packages to install beside the wheel."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data


class Axes(MatrixSection):
    """Run-time conditions. Every combination of their values is measured."""

    cap: Annotated[tuple[Annotated[LevelName | None, _optional], ...], _axis] = ()
    """The highest level that libraries may dispatch to, or `none`."""
    precision: Annotated[tuple[Annotated[Precision, lower_case], ...], _axis] = ()
    """The number format of the model."""
    threads: Annotated[tuple[Threads, ...], _axis] = ()
    """Thread counts, in place of the section's one count."""
    device: Annotated[tuple[Annotated[str, lower_case, AfterValidator(_device)], ...], _axis] = ()
    """Where the model runs."""
    env: tuple[Annotated[Variables, AfterValidator(_variables)], ...] = ()
    """Sets of environment variables. `{}` is the set with none."""
    extension: Annotated[tuple[Annotated[Extension | None, _optional], ...], _axis] = ()
    """Extra packages with a set-up hook, or `none`."""
    benchmark: Names = ()
    """For a pytest-benchmark suite, pytest's names of the benchmarks. Left out, it is all."""

    @field_validator("env", mode="before")
    @classmethod
    def _sets(cls, value: Any) -> Any:
        return [_none_as_nothing(each) or {} for each in _as_list(value)]


class BenchSettings(MatrixSection):
    """How to measure."""

    pairs: int = Field(default=20, ge=2)
    """How many times each side runs, each in a fresh process."""
    min_speedup: Positive | None = None
    """The speedup that the whole interval must reach for the comparison to pass."""
    margin: float = Field(default=0.03, gt=0, lt=1)
    """Differences below this share count as `same`."""
    confidence: float = Field(default=0.95, ge=0.5, lt=1)
    """The chance that all of a report's intervals hold their true values."""
    threads: Threads = 1
    """How many threads and CPUs each run gets."""
    seconds: Positive | None = None
    """About how long one run is timed for. By default 0.3 to 3, growing with its start-up."""
    interleave: bool = True
    """Whether the sides take short turns. Turn it off if two copies cannot be alive at once."""
    tolerance: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The relative error allowed between results. By default it follows the precision."""
    timeout: Positive = 600
    """The seconds that one run may take."""
    memory: ByteSize | None = None
    """The memory that one run may hold, such as `4GB`. By default, what the machine has free."""
    axes: Axes = Axes()
    """Run-time conditions to measure under."""

    def overlaid(self, other: "BenchSettings | None") -> Self:
        """These settings, with the fields and the axes that `other` was given in their place."""

        def given(section: MatrixSection) -> dict[str, Any]:
            return {name: getattr(section, name) for name in section.model_fields_set}

        if other is None:
            return self
        axes = self.axes.model_copy(update=given(other.axes))
        return self.model_copy(update=given(other) | {"axes": axes})
