"""Turns what a user names into the things to audit."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from simdwheel.errors import UsageError
from simdwheel.store import AnyPath
from simdwheel.verify.audit.inputs.items import EngineImage, Item

_ENGINE = "docker://"
_LOOKS_LIKE_A_FILE = re.compile(
    r"(?i)[/\\]|^\.|\.(whl|conda|zip|so(\.\d+)*|pyd|dll|dylib|exe|txt|in|toml|tar(\.\w+)?|tgz)$"
)


@dataclass(frozen=True)
class Selection:
    """How requirements become wheels."""

    platform: str | None = None
    python_version: str | None = None
    all_files: bool = False
    dependencies: bool | None = None
    """None follows the dependencies of requirements files, and of nothing else."""

    def __post_init__(self) -> None:
        if self.all_files and (self.platform or self.python_version):
            raise UsageError("--all-files takes every platform and Python, so name neither.")

    def of_target(self, target: AnyPath) -> list[Item]:
        """From a package, a binary, an image, a folder, a requirement or a file of those."""
        path, text = Path(target), os.fspath(target)
        if text.startswith(_ENGINE):
            return [EngineImage(text.removeprefix(_ENGINE))]
        if path.is_dir() and text:
            from simdwheel.verify.audit.inputs.folders import folder

            return folder(path)
        if path.suffix.lower() in (".txt", ".in", ".toml"):
            return self.of_file(path)
        if path.is_file():
            return [path]
        if os.path.lexists(text):
            raise UsageError(f"{path} is neither a file nor a folder.")
        if not isinstance(target, str) or ("://" not in text and _LOOKS_LIKE_A_FILE.search(text)):
            raise UsageError(f"{path}: No such file or directory")
        return self._of_requirement(text)

    def _of_requirement(self, text: str) -> list[Item]:

        from simdwheel.verify.audit.inputs.index import Index
        from simdwheel.verify.audit.inputs.requirements import Wanted, parse_requirement

        try:
            requirement = parse_requirement(text, Path())
        except (ValueError, RecursionError) as error:
            raise UsageError(f"'{text}' is neither a file nor a requirement.") from error
        wanted = Wanted([requirement]) if requirement else Wanted(sources=[text])
        index = Index(self.platform, self.python_version, self.all_files)
        return index.requirements(wanted, dependencies=bool(self.dependencies))

    def of_file(self, path: Path) -> list[Item]:
        """From a requirements file or a pylock.toml."""
        from simdwheel.verify.audit.inputs.index import Index
        from simdwheel.verify.audit.inputs.requirements import Wanted, read_lock, read_requirements

        index = Index(self.platform, self.python_version, self.all_files)
        if path.suffix.lower() == ".toml":
            return index.lock(*read_lock(path))
        read_requirements(path, wanted := Wanted())
        return index.requirements(wanted, dependencies=self.dependencies is not False)

    def of(
        self,
        targets: Sequence[AnyPath],
        requirements: Sequence[AnyPath] = (),
        environments: Sequence[AnyPath | None] = (),
    ) -> list[Item]:
        """From everything on a command line, each once."""
        items = [item for target in targets for item in self.of_target(target)]
        items += [item for file in requirements for item in self.of_file(Path(file))]
        for place in environments:
            from simdwheel.verify.audit.inputs.folders import environment

            items += environment(Path(place) if place else None).items()
        return list(dict.fromkeys(items))
