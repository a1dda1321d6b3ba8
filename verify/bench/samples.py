"""samples.jsonl: a header, then one line for each timed run, written as soon as it ends."""

import json
from dataclasses import dataclass
from typing import Any, TextIO

from simdwheel import store
from simdwheel.host import Machine
from simdwheel.verify.bench.figures import Timing


@dataclass(frozen=True)
class Header:
    """What was measured, and where."""

    workload: str
    machine: Machine
    settings: dict[str, Any]
    """The `bench` section of matrix.yaml, with its defaults."""
    schema: int = 1


@dataclass(frozen=True, kw_only=True)
class Sample(Timing):
    """One timed run of one side. Times are seconds for one step."""

    side: str
    pair: int


def append(file: TextIO, line: Header | Sample) -> None:
    """Add a line, so that it outlives a crash."""
    print(json.dumps(store.to_json(line)), file=file, flush=True)


def samples_schema() -> dict[str, Any]:
    """The JSON Schema of the lines of a file, taken as a list."""
    header, sample = (store.adapter(kind).json_schema() for kind in (Header, Sample))
    header["required"].append("schema")
    return {"$defs": header.pop("$defs"), "type": "array", "prefixItems": [header], "items": sample}
