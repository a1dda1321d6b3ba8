"""Reads a saved profile, or a torch profiler table in the state that pasting leaves it in."""

import re
from dataclasses import replace
from pathlib import Path

from simdwheel import store
from simdwheel.errors import UsageError
from simdwheel.text import read_text
from simdwheel.verify.profile.results import Op, Profile

_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ns": 1e-9}
_FLOPS = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}
# torch prints no thousands separator, so a comma in a time can only be a decimal comma.
_NUMBER = r"\d+(?:[.,]\d+)?"
_TIME = rf"{_NUMBER} ?(?:{'|'.join(_UNITS)})"
# Spacing does not survive pasting, so columns are told apart by their titles and their cells'
# forms. Longer titles come before those that they begin with.
_COLUMNS = {
    r"Self \w+ (?:total )?%": rf"(?:{_NUMBER} ?%|nan%?|0)",
    r"(?:Self )?\w+ Mem": rf"-?{_NUMBER} ?[KMG]?b",
    r"Self \w+(?: total)?": _TIME,
    r"\w+ total %": rf"(?:{_NUMBER} ?%|nan%?|0)",
    r"\w+ (?:total|time avg)": _TIME,
    r"(?:#|Number) of Calls": r"\d+(?:[,. ']\d{3})*?(?:[.,]0)?",
    r"Total [KMGTP]?FLOPs": rf"(?:{_NUMBER}|--)",
    r"Node ID": r"-?\d+",
    r"Input Shapes|Source Location": r".*?",
}
_HEADER = re.compile(r"\bName\W+Self\W+CPU\b", re.IGNORECASE)
_FOOTER = re.compile(rf"Self (\w+) time total:? ({_TIME})", re.IGNORECASE)
_PART_OF_A_ROW = re.compile(rf"^\W*\w+::\S|\d ?% {_TIME}|{_TIME} {_TIME}|{_TIME} \d+$")
_SEPARATORS = re.compile(r"[\s\0|;\"`\u2502]+")


def _cleaned(line: str, commas_separate: bool) -> str:
    if commas_separate:
        line = re.sub(r'"[^"]*"|,', lambda match: match[0].strip(",") + " ", line)
    return _SEPARATORS.sub(" ", line).strip(" ,")


def _seconds(cell: str) -> float:
    match = re.fullmatch(rf"({_NUMBER}) ?(\D+)", cell)
    assert match
    return float(match[1].replace(",", ".")) * _UNITS[match[2].lower()]


class _Layout:
    """The columns that a header names."""

    def __init__(self, header: str, where: str) -> None:
        rest = re.split(r"(?i)\bName ", header, maxsplit=1)[-1].replace("*", "") + " "
        self.titles: list[str] = []
        cells = []
        while rest.strip():
            matches = ((re.match(f"({t}) +", rest, re.I), cell) for t, cell in _COLUMNS.items())
            match, cell = next(((m, cell) for m, cell in matches if m), (None, ""))
            if not match:
                raise UsageError(
                    f"{where}: the header has an unknown column at '{rest[:30].strip()}'."
                )
            self.titles.append(match[1].lower())
            cells.append(f" ?({cell})" if cell == ".*?" else f" ({cell})")
            rest = rest[match.end() :]
        self.row = re.compile("(.+?)" + "".join(cells), re.IGNORECASE)
        self.times = {
            match[1]: index
            for index, title in enumerate(self.titles)
            if (match := re.fullmatch(r"self (\w+)(?: total)?", title))
        }
        self.calls = self._index("calls")
        self.flops = self._index("flops")
        if "cpu" not in self.times or self.calls is None:
            raise UsageError(
                f"{where}: the header lacks 'Self CPU' or '# of Calls'. "
                "If its lines were wrapped or cut, paste the table again."
            )

    def _index(self, ending: str) -> int | None:
        return next((i for i, title in enumerate(self.titles) if title.endswith(ending)), None)

    def op(self, name: str, cells: tuple[str, ...], device: str) -> Op:
        assert self.calls is not None
        flops = 0.0
        if self.flops is not None and cells[self.flops] != "--":
            scale = _FLOPS[self.titles[self.flops].removeprefix("total ").removesuffix("flops")]
            flops = float(cells[self.flops].replace(",", ".")) * scale
        calls = int(re.sub(r"[.,]0$|\D", "", cells[self.calls]))
        return Op(name, _seconds(cells[self.times[device]]), calls, flops)


def _merged(ops: list[Op]) -> tuple[Op, ...]:
    """A table that is grouped by input shape has several rows for one op."""
    by_name: dict[str, Op] = {}
    for op in ops:
        if seen := by_name.get(op.name):
            op = Op(
                op.name, op.seconds + seen.seconds, op.calls + seen.calls, op.flops + seen.flops
            )
        by_name[op.name] = op
    return tuple(sorted(by_name.values(), key=lambda op: -op.seconds))


def parse_table(text: str, label: str) -> Profile:
    """The ops in a torch profiler table. On an accelerator, their times there."""
    # A notebook shows a table that was not printed as one line, with its line breaks spelt out.
    lines = re.split(r"\n|\\n", text)
    headers = [index for index, line in enumerate(lines) if _HEADER.search(line)]
    if not headers:
        raise UsageError(
            f"{label} is neither a saved profile nor a torch profiler table: "
            "no line has the columns 'Name' and 'Self CPU'."
        )
    if len(headers) > 1:
        raise UsageError(
            f"{label}:{headers[1] + 1}: a second table starts here. Keep one per file."
        )
    commas = lines[headers[0]].count(",") > 3
    layout = _Layout(_cleaned(lines[headers[0]], commas), f"{label}:{headers[0] + 1}")
    rows, totals = [], {}
    for number, raw in enumerate(lines[headers[0] + 1 :], headers[0] + 2):
        line = _cleaned(raw, commas)
        if footer := _FOOTER.search(line):
            totals[footer[1].lower()] = _seconds(footer[2])
        elif row := layout.row.fullmatch(line):
            # A quoted reply or a CI log puts something before each name.
            name = re.sub(r"^(?:[>#] ?|\d{4}-\d\d-\d\dT\S+ )*", "", row[1]).replace("\\_", "_")
            rows.append((name, row.groups()[1:]))
        elif not totals and _PART_OF_A_ROW.search(line):
            raise UsageError(
                f"{label}:{number}: this row does not have the header's {len(layout.titles)} "
                "columns. If it was wrapped or cut, paste the table again."
            )
    if not rows:
        raise UsageError(f"{label}: the table has no rows.")
    ops = {device: [layout.op(*row, device) for row in rows] for device in layout.times}
    used = [name for name in ops if name != "cpu" and any(op.seconds for op in ops[name])]
    device = used[0] if used else "cpu"
    total = totals.get(device) or sum(op.seconds for op in ops[device])
    return Profile(
        label, ops=_merged(ops[device]), ops_seconds=total, ops_device=device, per_step=False
    )


def read_profile(path: Path) -> Profile:
    """Either kind of file, labelled with its path."""
    text = read_text(path)
    if _HEADER.search(text) or not text.lstrip().startswith("{"):
        return parse_table(text, str(path))
    return replace(store.load(path, Profile), label=str(path))
