"""Writes one static package index for each variant, and one for the wheels to publish.

An index has its own copy of each wheel, and keeps those of earlier releases, so that pins survive.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from urllib.parse import quote

from packaging.version import Version

from simdwheel import store, wheels
from simdwheel.builders.publish import variants
from simdwheel.errors import Exit, UsageError
from simdwheel.pipeline.evidence import pages
from simdwheel.pipeline.evidence.folder import mark_output
from simdwheel.pipeline.gate.results import GateReport, WheelVerdict

PUBLISHED = "publish"
_WITHHELD = ".withheld"
"""Ends the name of a wheel that once passed, while the same version no longer does."""


def offered(report: GateReport) -> list[WheelVerdict]:
    """The wheels that passed. Those to publish go out together, or not at all."""
    unsound = {it.project for it in report.wheels if it.exit_code != Exit.PASSED}
    passed = (it for it in report.wheels if it.wheel and it.exit_code == Exit.PASSED)
    whole = (wheel for wheel in passed if not (wheel.parts and wheel.project in unsound))
    return [wheel for wheel in whole if not _is_slower(wheel)]


def _is_slower(wheel: WheelVerdict) -> bool:
    return bool(wheel.no_gain_over) and wheel.interval is not None and wheel.interval[1] < 1


def _release(name: str) -> Version:
    return Version(wheels.parse_name(Path(name)).release)


def _update(
    folder: Path, project: str, rows: Sequence[WheelVerdict], passed: Collection[WheelVerdict]
) -> None:
    """`rows` are all the verdicts on the project, and `passed` those that belong on this page."""
    pages.check_writable(folder)
    links = pages.links_in(folder)
    held = {}
    for link in (it for it in links if it.endswith(".whl") and (folder / it).is_file()):
        if store.sha256(folder / link) == links[link]:
            store.copy_new(folder / link, folder / Path(link).name, replaces=lambda _: False)
            held[Path(link).name] = folder / Path(link).name
    held |= {it.stem: it for it in folder.glob(f"*.whl{_WITHHELD}") if it.stem not in held}
    fresh = {Path(it.wheel or "").name: it for it in passed}
    for name, verdict in fresh.items():
        store.copy_new(
            Path(verdict.wheel or ""),
            folder / name,
            replaces=lambda it: it.name in links or it in held.values(),
        )
        (folder / f"{name}{_WITHHELD}").unlink(missing_ok=True)
        held[name] = folder / name
    # If nothing was built, the version that was tried is taken to be the latest.
    judged = {_release(it.wheel) for it in rows if it.wheel} or set(
        sorted(map(_release, held))[-1:]
    )
    failed = {it.sha256 for it in rows if it.wheel and it.exit_code == Exit.FAILED}
    digests = {name: store.sha256(path) for name, path in held.items()}
    listed = [it for it in sorted(held) if it in fresh or _release(it) not in judged]
    for name in listed:
        held[name] = held[name].replace(folder / name)
    lists = variants.lists_of(folder / name for name in listed)
    for name, data in lists.items():
        store.check_ours(folder / name, name in links or not (folder / name).exists())
        store.write_text(folder / name, data.decode())
        digests[name] = store.sha256(folder / name)
    if names := [*listed, *lists]:
        pages.write(folder, [(it, f"{quote(it)}#sha256={digests[it]}") for it in names], project)
    else:
        (folder / pages.PAGE).unlink(missing_ok=True)
    for name in (it for it in links if it.endswith("-variants.json") and it not in lists):
        (folder / Path(name).name).unlink(missing_ok=True)
    for name in (it for it in held if it not in listed):
        if digests[name] in failed:
            held[name].unlink()
        else:
            held[name].replace(folder / f"{name}{_WITHHELD}")


def write_index(report: GateReport, root: Path) -> list[Path]:
    """List the wheels that passed under `root/<variant>/`, and return those folders.

    What an earlier run listed for the same versions is withdrawn.
    """
    root = root.resolve()
    mark_output(root)
    passed: dict[Path, list[WheelVerdict]] = defaultdict(list)
    for verdict in offered(report):
        name = wheels.parse_name(Path(verdict.wheel or "")).project
        passed[root / (PUBLISHED if verdict.parts else verdict.variant) / name].append(verdict)
    for first, *others in passed.values():
        if rival := next((it for it in others if it.project != first.project), None):
            raise UsageError(
                f"{first.wheel} and {rival.wheel} are of two projects, and would share a page of "
                "the index. Gate each project's folder with an index of its own."
            )
    with store.locked(root):
        touched = set()
        for project in sorted({it.project for it in report.wheels}):
            rows = [it for it in report.wheels if it.project == project]
            folders = {it for it, found in passed.items() if found[0].project == project}
            folders |= {it for it in root.glob("*/*/") if pages.is_about(it, project)}
            for folder in sorted(folders):
                pages.check_writable(folder.parent)
                _update(folder, project, rows, passed.get(folder, ()))
                touched.add(folder.parent)
        for top in touched:
            names = sorted(it.name for it in top.iterdir() if pages.has_our_page(it))
            pages.write(top, [(name, f"{quote(name)}/") for name in names])
    return list(dict.fromkeys(folder.parent for folder in passed))
