"""Finds in a trace what a stage used of its copy of the source, and what it asked git there."""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from simdwheel.inputs import files, git
from simdwheel.inputs.history import History
from simdwheel.inputs.ignored import above
from simdwheel.inputs.source import Source
from simdwheel.inputs.tracer.records import Use

_TAG_FOLDER = f"{git.GIT}/refs/tags/"
_BRANCH_FOLDERS = (f"{git.GIT}/refs/heads", f"{git.GIT}/refs/remotes")


@dataclass(frozen=True)
class SourceUse:
    """The paths of a trace, and the copy of the source that some of them lie in."""

    copy: Path
    seen: dict[str, History]
    written: Collection[str]
    opened: Collection[str]
    links: Collection[str]

    def _revisions(self) -> dict[str, str]:
        """The names that git looked up in a checkout. It tries each as a tag before a branch."""
        prefix = f"{self.copy}/{_TAG_FOLDER}"
        missed = (path for path, seen in self.seen.items() if not seen.stamp)
        names = sorted(path.removeprefix(prefix) for path in missed if path.startswith(prefix))
        # A script may read a branch's file itself.
        branches = tuple(f"{self.copy}/{folder}/" for folder in _BRANCH_FOLDERS)
        for path in sorted(path for path in self.seen if path.startswith(branches)):
            if not (os.path.isdir(path) or path.endswith(".lock") or path in self.written):
                names.append(path.removeprefix(f"{self.copy}/{git.GIT}/"))
        return {name: git.revision(self.copy, name) for name in names if name != "HEAD"}

    def _lists_branches(self) -> bool:
        """git reads `packed-refs` for any question, and a script only to list the branches."""
        has_run_git = any(path.endswith("/git") and os.path.isfile(path) for path in self.opened)
        if f"{self.copy}/{git.GIT}/packed-refs" in self.seen and not has_run_git:
            return True
        folders = (self.seen.get(f"{self.copy}/{folder}") for folder in _BRANCH_FOLDERS)
        return any(seen.names is not None for seen in folders if seen)

    def _own_files_of_git(self) -> dict[str, str]:
        """The other files that git read or looked for, such as `info/exclude`."""
        prefix = f"{self.copy}/{git.GIT}/"
        found = {}
        for path in sorted(path for path in self.seen if path.startswith(prefix)):
            name = path.removeprefix(prefix)
            if not (git.is_covered_by_queries(name) or path in self.written or os.path.isdir(path)):
                found[name] = git.own_file(self.copy, name)
        # Until the first fetch or push, only the names in `refs` show that there is no remote.
        refs = self.seen.get(f"{prefix}refs")
        if refs and refs.names is not None and "remotes" not in refs.names:
            found["refs/remotes"] = files.ABSENT
        return found

    def narrowed(self, recorded: Source) -> Source:
        """The source, with the files that were used and the folders that were listed."""
        recorded = replace(
            recorded,
            revisions=self._revisions(),
            git_files=self._own_files_of_git(),
            all_refs=git.all_refs(self.copy) if self._lists_branches() else None,
        )
        used, listed = set[str](), set[str]()
        for path, seen in (dict.fromkeys(self.links, History("")) | self.seen).items():
            if not f"{path}/".startswith(f"{self.copy}/"):
                continue
            name = path[len(f"{self.copy}/") :]
            if Use.MOVE in seen.uses and recorded.files.get(name) == files.FOLDER:
                return recorded  # Its files go on under other names.
            if seen.names is not None and (not name or name in recorded.files):
                listed.add(name)
            # `a/b/c` can only appear with `a/b`, so below the first absent name none is needed.
            for part in reversed([name, *above(name)]):
                used.add(part)
                if recorded.files.get(part) != files.FOLDER:
                    break
        return replace(recorded, used=tuple(sorted(used - {""})), listed=tuple(sorted(listed)))
