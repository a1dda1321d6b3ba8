"""A profile, and a comparison of two, as blocks."""

import math
from collections.abc import Sequence
from itertools import accumulate

from simdwheel.report.bench import calls, change_blocks, duration
from simdwheel.report.document import Block, Bullets, Heading, Shares, Table, Text
from simdwheel.text import plural
from simdwheel.verify.profile.regressions import LEAST_RATIO, LEAST_SHARE, ProfileComparison
from simdwheel.verify.profile.results import Headroom, Profile
from simdwheel.verify.sampling.mix import level_run

_ROWS = 12
_SMALLEST_SHARE = 0.005
_LONGEST_NAME = 70
_LARGEST_USEFUL_CEILING = 10
_WORTH_A_MENTION = 0.05
_NAME_THE_PACKAGE = (
    "To see the most that a rebuild could gain, profile a wheel or a requirement, "
    "such as `torch==2.13.0`."
)


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."


def _libraries(profile: Profile) -> Table:
    sets = list(profile.instruction_sets)
    rows = tuple(
        (
            each.name + (" (in the wheel)" if each.in_wheel else ""),
            f"{each.share:.1%}",
            *(f"{each.instruction_sets.get(name, 0):.1%}" for name in sets),
        )
        for each in profile.libraries[:_ROWS]
        if each.share >= _SMALLEST_SHARE
    )
    return Table(("Library", "Time", *sets), rows)


def _functions(profile: Profile) -> Table:
    rows = tuple(
        (
            _short(each.name or "(no name)"),
            each.owner.rpartition("/")[2],
            f"{each.share:.1%}",
            level_run(each.instruction_sets),
            f"{each.packed / each.share:.0%}",
        )
        for each in profile.functions[:_ROWS]
        if each.share >= _SMALLEST_SHARE
    )
    return Table(("Function", "Of", "Time", "Level", "Vectorised"), rows)


def _ops(profile: Profile) -> Table:
    total, ops = profile.ops_seconds or 1, profile.ops[:_ROWS]
    rows = tuple(
        (
            op.name,
            f"{op.seconds / total:.1%}",
            f"{so_far / total:.1%}",
            duration(op.seconds),
            calls(op.calls),
            f"{op.flops / op.seconds / 1e9:.1f}" if op.flops and op.seconds else "-",
            _short(op.kernel or "-"),
        )
        for op, so_far in zip(ops, accumulate(op.seconds for op in ops), strict=True)
    )
    time = "Time per step" if profile.per_step else "Time"
    return Table(("Op", "Share", "Cumulative", time, "Calls", "GFLOPS", "Kernel"), rows)


def _ceiling(room: Headroom) -> str:
    is_useful = room.most_speedup and room.most_speedup < _LARGEST_USEFUL_CEILING
    return f"{room.most_speedup:.2f}x" if is_useful else "no useful limit"


def _limit_for_baseline_code(room: Headroom) -> str:
    rest = 1 - (room.share - room.share_above_baseline)
    return f"{1 / max(rest, _SMALLEST_SHARE):.1f}x"


def _headroom_table(rooms: Sequence[Headroom]) -> Table:
    columns = ("Rebuilt for", "Time it could change", "Most it could gain")
    rows = tuple((room.level, f"{room.share:.0%}", _ceiling(room)) for room in rooms)
    if all(room.share_above_baseline < _WORTH_A_MENTION for room in rooms):
        return Table(columns, rows)
    limits = map(_limit_for_baseline_code, rooms)
    longer_rows = tuple((*row, limit) for row, limit in zip(rows, limits, strict=True))
    return Table((*columns, "Likelier limit"), longer_rows)


def _headroom(profile: Profile) -> list[Block]:
    """The answer for the level that people most often rebuild for, and the others as a table."""
    if not profile.headroom:
        return [Text(_NAME_THE_PACKAGE)] if profile.samples else []
    room = next((it for it in profile.headroom if it.level == "avx2"), profile.headroom[-1])
    most = room.most_speedup or math.inf
    answer = f"{room.share:.0%} of the time is in code that a rebuild for {room.level} could change"
    if most < _LARGEST_USEFUL_CEILING:
        answer += f", so it could gain {most:.2f}x at the very most."
    else:
        answer += ". Only a build can tell how much that gains."
    if room.share_above_baseline >= _WORTH_A_MENTION:
        answer += (
            f" But {room.share_above_baseline:.0%} of the time is in code that uses newer "
            "instructions already. Most wheels pick such code for the CPU at run time, and a "
            f"rebuild is then unlikely to gain more than about {_limit_for_baseline_code(room)}."
        )
    if room.share < 1 / 2:
        answer += " The rest is outside the wheel, generated at run time, or at that level already."
    return [
        Heading("What a rebuild could gain", 2),
        Text(answer),
        _headroom_table(profile.headroom),
        Text(
            "Most code gains far less. A prebuilt library that is linked into the wheel, such as "
            "MKL, counts in these figures, but no flag changes it."
        ),
    ]


def _warnings(warnings: tuple[str, ...]) -> list[Block]:
    return [Heading("Warnings", 2), Bullets(warnings)] if warnings else []


def profile_blocks(profile: Profile) -> list[Block]:
    """Time per instruction set, library, function and op."""
    blocks: list[Block] = [Heading(f"What ran in {profile.label}")]
    if profile.samples:
        conditions = [
            f"{axis} {value}" for axis, value in profile.conditions.items() if value != "none"
        ]
        blocks += [
            Text(
                f"{profile.workload}, {', '.join(conditions)}. "
                f"{plural(profile.samples, 'sample')} by {profile.sampler}."
            ),
            Shares("Instruction sets", ((profile.label, profile.instruction_sets),)),
            _libraries(profile),
            _functions(profile),
        ]
    if profile.dispatch:
        rows = tuple(
            (each.library, each.level or "?", _short(each.answer)) for each in profile.dispatch
        )
        blocks.append(Table(("Library", "Chose", "In its own words"), rows))
    if profile.ops:
        blocks.append(_ops(profile))
    if profile.cap_breach:
        blocks.append(Text(profile.cap_breach, "doubt"))
    return blocks + _headroom(profile) + _warnings(profile.warnings)


def comparison_blocks(comparison: ProfileComparison) -> list[Block]:
    """The total, then the ops that got slower, got faster, or are new."""
    old, new, slower = comparison.old_seconds, comparison.new_seconds, comparison.regressions
    change = f"{old / new:.2f}x faster" if new <= old else f"{new / old:.2f}x slower"
    times = f"from {duration(old)} to {duration(new)}"
    total = f"All ops went {times} on the {comparison.device}, {change}."
    finding = (
        Text(
            f"{plural(len(slower), 'op')} got slower{' all the same' if new < old else ''}.", "bad"
        )
        if slower
        else Text(
            f"No op got {LEAST_RATIO:g}x slower at a cost of {LEAST_SHARE:.0%} of the total.",
            "good",
        )
    )
    added = tuple((op.name, duration(op.seconds), calls(op.calls)) for op in comparison.new_ops)
    return [
        Heading(f"Ops of {comparison.new} against {comparison.old}"),
        Text(total),
        finding,
        *change_blocks("Slower", slower),
        *change_blocks("Faster", comparison.improvements),
        *([Table(("New", "After", "Calls after"), added)] if added else []),
        *_warnings(comparison.warnings),
    ]
