"""What a build can learn from git, as keys that stay the same when git only tidies its files."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from simdwheel import process, store
from simdwheel.inputs import files

GIT = ".git"
BRANCH = "the branch"
_COVERED_BY_QUERIES = re.compile(
    r"(objects|refs/(heads|remotes|tags)|modules|worktrees|reftable)(/.*)?"
    r"|HEAD|packed-refs|config|index|sharedindex\..*|commondir|gitdir|.*\.lock"
)


def _output(folder: Path, *words: str) -> str | None:
    if not (shutil.which("git") and folder.is_dir()):
        return None
    result = process.capture(["git", *words], cwd=folder)
    return None if result.returncode else result.stdout


def _listed_files(folder: Path, *words: str) -> list[str]:
    """The names that `git ls-files` gives, from a folder."""
    return (_output(folder, "ls-files", "-z", *words) or "").split("\0")[:-1]


def _nearest_top(real: Path) -> Path | None:
    return next((above for above in (real, *real.parents) if (above / GIT).exists()), None)


def tags(repository: Path, *, reaching: str | None = None) -> dict[str, str]:
    """The object of each tag, by its full name. `reaching` keeps those in a ref's history."""
    only = [f"--merged={reaching}"] if reaching else []
    words = ["for-each-ref", "--format=%(refname) %(objectname)", *only, "refs/tags"]
    lines = (_output(repository, *words) or "").splitlines()
    return {name: target for name, _, target in (line.partition(" ") for line in lines)}


def head(checkout: Path) -> dict[str, str]:
    """The commit that is checked out, as `HEAD`, its tags, any `BRANCH`, and what is staged."""
    commit = revision(checkout, "HEAD") if (checkout / GIT).exists() else ""
    if not commit:
        return {}
    branch = _output(checkout, "symbolic-ref", "--quiet", "HEAD")
    named = {BRANCH: branch.strip()} if branch else {}
    if staged := _output(checkout, "diff-index", "--cached", "HEAD"):
        named["the index"] = store.fingerprint(staged)
    return {"HEAD": commit} | named | tags(checkout, reaching="HEAD")


def is_shallow(checkout: Path) -> bool:
    """Whether it was cloned without its whole history."""
    return _output(checkout, "rev-parse", "--is-shallow-repository") == "true\n"


def history(checkout: Path) -> set[str]:
    """The commits that lead to the one that is checked out."""
    return set((_output(checkout, "rev-list", "HEAD") or "").split())


def is_covered_by_queries(name: str) -> bool:
    """Whether git tidies a path of its own folder, so that its answers are recorded instead."""
    return bool(_COVERED_BY_QUERIES.fullmatch(name))


def own_file(checkout: Path, name: str) -> str:
    """The content of a file of git's own folder, such as `shallow`, as `files.content` gives it."""
    if (checkout / GIT).is_dir():
        return files.content(checkout / GIT / name)
    path = (_output(checkout, "rev-parse", "--git-path", name) or "").rstrip("\n")
    return files.content(checkout / path) if path else files.ABSENT


def all_refs(checkout: Path) -> str:
    """A key for every branch and tag, with its object."""
    return store.fingerprint(_output(checkout, "for-each-ref"))


def revision(checkout: Path, name: str) -> str:
    """The object that a name such as `origin/main` stands for, or empty for none."""
    return (_output(checkout, "rev-parse", "--verify", "--quiet", name) or "").strip()


def state(checkout: Path) -> str:
    """A key for the commit, the branch, the tags, the index and the settings of a checkout.

    Other branches move with every fetch, so they count only where a build names or lists them.
    """
    settings = (_output(checkout, "config", "--local", "--list") or "").splitlines()
    branch = (_output(checkout, "symbolic-ref", "--quiet", "--short", "HEAD") or "").strip()
    is_of_another_branch = re.compile(rf"branch\.(?!{re.escape(branch)}\.)").match
    return store.fingerprint(
        _output(checkout, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD"),
        _output(checkout, "describe", "--tags", "--always", "--long"),
        tags(checkout),
        _output(checkout, "ls-files", "--stage", "-v", "-z"),
        [line for line in settings if not is_of_another_branch(line)],
    )


def overlook_missing_files(checkout: Path, copy: Path) -> None:
    """Keep git from taking a copy for dirty because it leaves out a file, or resolves a link."""
    if (copy / GIT).is_file():
        _give_an_index_of_its_own(checkout, copy)
    if not (copy / GIT).is_dir() or (copy / GIT).is_symlink():
        return  # Its index is the user's.
    missing = _listed_files(copy, "--deleted")
    left_out = [name for name in missing if os.path.lexists(checkout / name)]
    changed = _listed_files(copy, "--modified")
    if links := [name for name in changed if os.path.islink(checkout / name)]:
        edited = _listed_files(checkout, "--modified")
        left_out += [name for name in links if name not in edited]
    if left_out:
        command = ["git", "update-index", "--skip-worktree", "-z", "--stdin"]
        subprocess.run(command, cwd=copy, input=os.fsencode("\0".join(left_out)), check=False)


def _give_an_index_of_its_own(checkout: Path, copy: Path) -> None:
    """In a linked worktree, `.git` names a small folder with the index, inside the main one.

    In a submodule it names the repository by a relative path, which may lead out of the copy.
    """
    lines = _output(checkout, "rev-parse", "--absolute-git-dir", "--git-common-dir") or ""
    own, _, common = lines.strip().partition("\n")
    if own and Path(own, "commondir").exists():
        (copy / GIT).unlink()
        shutil.copytree(own, copy / GIT)
        (copy / GIT / "commondir").write_text(f"{(checkout / common).resolve()}\n")
    elif own and _output(copy, "rev-parse", "--git-dir") is None:
        (copy / GIT).unlink()
        shutil.copytree(own, copy / GIT, symlinks=True)
        process.capture(
            ["git", "config", "--file", copy / GIT / "config", "--unset", "core.worktree"],
            cwd=checkout,
        )


def untracked(folder: Path, names: Collection[str]) -> tuple[str, ...]:
    """Those of some names from a folder that git does not track. Outside a checkout, none."""
    if not (names and _nearest_top(folder.resolve())):
        return ()
    tracked = _listed_files(folder, "--recurse-submodules", ":/")
    if all(name.startswith("../") for name in tracked):
        return ()
    parents = {parent.as_posix() for name in tracked for parent in Path(name).parents}
    return tuple(sorted(set(names).difference(tracked, parents)))


def empty_submodules(folder: Path) -> list[str]:
    """The submodules of a folder's checkout that a clone has left as empty folders."""
    gitlink = "160000 "
    entries = _listed_files(folder, "--stage", ":/")
    names = (entry.partition("\t")[2] for entry in entries if entry.startswith(gitlink))
    return [name for name in names if (folder / name).is_dir() and not os.listdir(folder / name)]


def top_of(folder: Path) -> Path:
    """The top of the checkout that tracks files in a folder, or else that folder."""
    real = folder.resolve()
    top = _nearest_top(real) or real
    return top if top == real or _listed_files(real) else real


@dataclass(frozen=True)
class Repository:
    """A branch or tag in a git repository on this machine."""

    folder: str
    ref: str
    commits: str
    """A digest of what the ref pointed to, and of the tags in its history."""

    @classmethod
    def as_it_is_now(cls, folder: str, ref: str) -> Self:
        """Ask git where a ref points."""
        lines = (_output(Path("/"), "ls-remote", "--", folder, ref) or "").splitlines()
        own = [line for line in lines if "\trefs/remotes/" not in line]
        return cls(
            folder, ref, store.fingerprint([*own, *tags(Path(folder), reaching=ref).items()])
        )
