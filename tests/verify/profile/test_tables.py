"""Torch profiler tables, as they are printed and as they are pasted."""

import re

import pytest

from simdwheel import store
from simdwheel.errors import UsageError
from simdwheel.verify.profile.diagnosis import confirmed_regressions
from simdwheel.verify.profile.regressions import compare_profiles
from simdwheel.verify.profile.results import Op, Profile
from simdwheel.verify.profile.tables import parse_table, read_profile
from tests.support import simdwheel, simdwheel_json

TITLES = (
    "Name|Self CPU %|Self CPU|CPU total %|CPU total|CPU time avg|"
    "Self CUDA|Self CUDA %|CUDA total|CUDA time avg|# of Calls"
)


def table(total, **times):
    """The CPU's times are all alike, so that only the device's columns can give the answer."""
    rows = [
        f"aten::{name} 9.50% 7.000ms 9.50% 7.000ms 1.500us {time} 1.00% {time} 2.000us 1200".split()
        for name, time in times.items()
    ]
    rule = ["-" * 14] * 11
    lines = [rule, TITLES.split("|"), rule, *rows, rule]
    text = "".join("  ".join(cell.rjust(14) for cell in line) + "\n" for line in lines)
    return f"{text}Self CPU time total: 28.000ms\nSelf CUDA time total: {total}\n"


OLD = table("2.031s", addmm="2.000s", bmm="30.000ms", copy_="800.000us", neg="2.000us")
NEW = table("1.160s", addmm="950.000ms", bmm="150.000ms", copy_="60.000ms", neg="9.000us")


def test_regressions_within_a_gain(tmp_path):
    (tmp_path / "old.txt").write_text(OLD)
    (tmp_path / "new.txt").write_text(NEW)
    words = ("profile", "--compare", "old.txt", "new.txt")
    code, data = simdwheel_json(*words, cwd=tmp_path)
    assert (code, data["schema"]) == (0, 1)
    assert data["new_seconds"] < data["old_seconds"]
    assert [(each["name"], each["old"], each["new"]) for each in data["regressions"]] == [
        ("aten::bmm", pytest.approx(0.03), pytest.approx(0.15)),
        ("aten::copy_", pytest.approx(0.0008), pytest.approx(0.06)),
    ]
    assert simdwheel(*words, "--max-op-slowdown", "2", cwd=tmp_path).returncode == 1


def cells(text, separator, edge=""):
    rows = (separator.join(re.split(" {2,}", line.strip())) for line in text.splitlines())
    return "".join(f"{edge}{row}{edge}\n" for row in rows)


PASTES = {
    "one space": lambda text: re.sub(" +", " ", text),
    "tabs": lambda text: cells(text, "\t"),
    "commas": lambda text: cells(text, ","),
    "empty last cells": lambda text: text.replace("\n", ",\n"),
    "markdown": lambda text: cells(text, " | ", "|").replace("_", "\\_"),
    "fenced": lambda text: f"Here is mine, 3.5s in all:\n```\n{text}```\nThanks",
    "quoted": lambda text: re.sub("(?m)^", "> ", text),
    "CI log": lambda text: re.sub("(?m)^", "2024-05-01T10:00:00.1234567Z ", text),
    "decimal commas": lambda text: re.sub(r"(\d)\.(\d)", r"\1,\2", text),
    "micro sign": lambda text: text.replace("us", " \xb5s"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "blank lines": lambda text: text.replace("\n", "\r\n\r\n"),
    "colours": lambda text: re.sub("(?m)^(.+)$", "\x1b[32m\\1\x1b[0m", text),
    "a notebook's repr": repr,
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("paste", PASTES)
def test_a_pasted_table_reads_as_the_clean_one(tmp_path, paste, encoding):
    (tmp_path / "t.txt").write_bytes(PASTES[paste](OLD).encode(encoding))
    found, clean = read_profile(tmp_path / "t.txt"), parse_table(OLD, "")
    assert (found.ops, found.ops_seconds, found.ops_device) == (clean.ops, 2.031, "cuda")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "neither a saved profile nor"),
        (OLD + NEW, "t:12: a second table"),
        (OLD.replace("30.000ms", "", 1), "t:5: this row"),
        (OLD.replace("30.000ms", "30.000"), "t:5: this row"),
        (OLD[: OLD.index("aten::bmm") + 22], "t:5: this row"),
        (OLD.replace("CUDA total", "Joules"), "unknown column"),
        ("\n".join(OLD.splitlines()[:3]), "no rows"),
    ],
)
def test_a_damaged_table_is_refused_with_its_line(text, words):
    with pytest.raises(UsageError, match=words):
        parse_table(text, "t")


def test_a_table_cut_short_is_said_to_be():
    short = parse_table(table("1.160s", addmm="950.000ms"), "short")
    assert "only 82%" in str(compare_profiles(parse_table(OLD, "old"), short).warnings)


def profile(**times):
    ops = tuple(Op(name, seconds, 1) for name, seconds in times.items())
    return Profile("p", ops=ops, ops_seconds=sum(times.values()))


def test_saved_profiles_match_ops_that_builds_name_differently(tmp_path):
    store.save(tmp_path / "old.json", profile(Conv2D=1, MatMul=5))
    store.save(tmp_path / "new.json", profile(_MklNativeFusedConv2D=2, MatMul=1, Cast=1))
    found = compare_profiles(*(read_profile(tmp_path / f"{n}.json") for n in ("old", "new")))
    assert [each.name for each in found.regressions] == ["_MklNativeFusedConv2D"]
    assert [each.name for each in found.new_ops] == ["Cast"]


def test_a_machine_that_slowed_down_between_two_profiles_is_no_regression():
    old = profile(mm=10, bmm=1)
    assert not confirmed_regressions(old, profile(mm=15, bmm=1.5), speedup=1)
    found = confirmed_regressions(old, profile(mm=15, bmm=6), speedup=11 / 14)
    assert [each.name for each in found] == ["bmm"]
