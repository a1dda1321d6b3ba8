"""The JSON Schema of each format that simdwheel reads or saves."""

from typing import Any

from simdwheel import store
from simdwheel.matrix.schema import matrix_schema
from simdwheel.pipeline import evidence
from simdwheel.pipeline.verdict import GateReport
from simdwheel.verify.bench.samples import samples_schema

RECORDS: dict[str, type] = {
    "manifest": evidence.Manifest,
    **{kind.name: kind.record for kind in evidence.KINDS if kind is not evidence.BASE_PROFILE},
    "gate": GateReport,
}
NAMES = ("matrix", *RECORDS, "samples")


def json_schema(name: str) -> dict[str, Any]:
    """The schema of one of `NAMES`."""
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    if name == "matrix":
        return head | matrix_schema()
    if name == "samples":
        return head | samples_schema()
    schema = store.adapter(RECORDS[name]).json_schema()
    schema["properties"]["schema"] |= {"minimum": 1, "maximum": store.version_of(RECORDS[name])}
    return head | schema | {"required": [*schema.get("required", ()), "schema"]}
