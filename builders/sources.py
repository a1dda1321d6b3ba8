"""Fetches a project's source: a folder, an archive, a git repository or an sdist."""

import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote, urlsplit

# The standard library has no extraction filters before Python 3.11.4.
import backports.tarfile as tarfile
from packaging.requirements import Requirement

from simdwheel import process, store, wheels
from simdwheel.credentials import SecretUrl, hide
from simdwheel.errors import BuildError, UnverifiableError, UsageError, suggest
from simdwheel.inputs import git, requirements
from simdwheel.inputs.source import listing
from simdwheel.matrix.source import SourceSpec, missing_source
from simdwheel.progress import say

_TAG = re.compile(r"refs/tags/[^^]+")
_EMBEDDED = {"demo": Path(store.__file__).parent / "demo" / "project"}


def fetch(source: SourceSpec) -> Path:
    """A folder that holds the source. It may be the user's own: never write to it."""
    if source.embedded:
        if source.embedded not in _EMBEDDED:
            advice = suggest(source.embedded, _EMBEDDED)
            raise UsageError(f"'{source.embedded}' is not an embedded project. {advice}")
        return _EMBEDDED[source.embedded]
    if source.git:
        return _clone(SecretUrl(source.git), source.ref, submodules=source.submodules)
    if source.path:
        if not source.path.exists():
            raise missing_source(source.path)
        return source.path if source.path.is_dir() else _unpacked(source.path, source.sha256)
    if not _is_pinned(source):
        with store.scratch() as scratch:
            _download(source, scratch)
            return _unpacked(next(scratch.iterdir()), None)
    downloads = _once("downloads", source.identity, lambda folder: _download(source, folder))
    return _unpacked(next(downloads.iterdir()), source.sha256)


def identity(folder: Path) -> str:
    """A key for the content of a fetched source. An unpacked archive is named after that."""
    if folder.is_relative_to(store.cache_dir("sources", "clones")):
        return git.state(folder)
    if folder.is_relative_to(store.cache_dir("sources")):
        return folder.relative_to(store.cache_dir("sources")).parts[1]
    return store.fingerprint(listing(folder))


def place_on_this_machine(source: SourceSpec) -> Path | None:
    """The folder, archive or repository of a source that does not lie on the network."""
    address = source.git or source.url or ""
    if address.startswith("file://"):
        return Path(unquote(urlsplit(address).path))
    if source.git and ":" not in address:  # Otherwise it is a URL, or `host:path`.
        return Path(address).absolute()
    return source.path


def _is_pinned(source: SourceSpec) -> bool:
    """Whether it means the same bytes for good. What a bare URL serves may change."""
    is_release = (
        source.requirement
        and wheels.is_pinned(source.requirement)
        and not requirements.local_supply(source.requirement).files
    )
    return bool(source.sha256 or source.debian or is_release)


def at_hand(source: SourceSpec) -> Path | None:
    """The source's folder, if it takes no fetching."""
    is_local = source.embedded or (source.path and not source.path.is_file())
    return fetch(source) if is_local else None


def _once(kind: str, key: object, fill: Callable[[Path], None]) -> Path:
    """A cached folder, which exists only once `fill` has completed."""
    folder = store.cache_dir("sources", kind) / store.fingerprint(key)
    with store.locked(folder):
        store.mark_in_use(folder)
        if not (folder.is_dir() and any(folder.iterdir())):
            with store.scratch() as scratch:
                (fresh := scratch / "fresh").mkdir()
                fill(fresh)
                fresh.rename(folder)
    return folder


def _download(source: SourceSpec, folder: Path) -> None:
    say(f"Downloading {source}")
    if source.requirement:
        _download_sdist(source.requirement, folder)
        return
    url = source.url or f"{_debian_mirror().rstrip('/')}/{source.debian}"
    try:
        file = wheels.save_url(url, folder)
    except UnverifiableError as error:
        raise BuildError(str(error)) from error
    _check_digest(file, source.sha256)


def _download_sdist(requirement: str, folder: Path) -> None:
    options = ["--no-deps", "--no-binary", Requirement(requirement).name, "-d", str(folder)]
    failure = f"Could not download the sdist of {requirement}"
    process.check([*wheels.PIP, "download", *options, requirement], failure, error=BuildError)


def _debian_mirror() -> str:
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    failure = "A `debian` source needs apt, set up for Debian"
    if mirrors := process.check(query, failure, error=UsageError).split():
        return mirrors[0]
    raise UsageError(f"{failure}. Run `apt-get update`, or give the file as a `url`.")


def _check_digest(archive: Path, expected: str | None) -> str:
    digest = store.sha256(archive)
    if expected and digest != expected.lower():
        raise BuildError(f"{archive.name} has sha256 {digest}, and {expected} was expected.")
    return digest


def _unpacked(archive: Path, expected: str | None) -> Path:
    folder = _once("trees", _check_digest(archive, expected), lambda f: _extract(archive, f))
    entries = [entry for entry in folder.iterdir() if entry.name != "__MACOSX"]
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else folder


def _extract(archive: Path, folder: Path) -> None:
    if archive.suffix == ".deb":
        process.check(["dpkg-deb", "-x", archive, folder], f"Could not unpack {archive}")
        return
    try:
        if not zipfile.is_zipfile(archive) or tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                tar.extractall(folder, filter="tar")
            return
        with zipfile.ZipFile(archive) as zipped:
            for member in zipped.infolist():
                path = Path(zipped.extract(member, folder))
                if member.external_attr >> 16 & 0o100:
                    path.chmod(0o755)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise UsageError(f"{archive} is not a usable tar or zip archive: {cause}") from error


def _tags_in_history(clone: Path, listed: dict[str, str]) -> dict[str, str]:
    """Those of the tags that a repository has `listed` which lead to a clone's commit."""
    tags = {name: target for name, target in listed.items() if _TAG.fullmatch(name)}
    if tags == git.tags(clone):
        return tags
    commits = git.history(clone)
    # For an annotated tag, the commit is listed under the name with `^{}` after it.
    return {name: tags[name] for name in tags if listed.get(f"{name}^{{}}", tags[name]) in commits}


def _clone(url: SecretUrl, ref: str | None, *, submodules: bool) -> Path:
    """A clone with only the tags in the history of its commit, from which a version may come."""
    process.require("git", "Install it to build from a repository.")
    failure = f"Could not fetch {ref or 'HEAD'} of {url}"
    address, env = url.without_user_info, url.git_environment()

    def run(*args: str, cwd: Path | None = None) -> str:
        return process.check(["git", *args], failure, error=BuildError, cwd=cwd, env=env)

    def fill(folder: Path) -> None:
        say(f"Cloning {url}")
        run("clone", "--quiet", "--filter=blob:none", "--no-checkout", "--", address, str(folder))
        run("checkout", "--quiet", "--detach", commit or ref or "HEAD", "--", cwd=folder)
        # A later release of the project must not make this commit's wheel stale.
        if others := git.tags(folder).keys() - git.tags(folder, reaching="HEAD").keys():
            run(
                "tag", "-d", "--", *(name.removeprefix("refs/tags/") for name in others), cwd=folder
            )
        if submodules:
            # git refuses local submodules by default. They are safe where the repository is local.
            is_local = address.startswith(("file://", "/"))
            allow = ["-c", "protocol.file.allow=always"] if is_local else []
            run(*allow, "submodule", "update", "--quiet", "--init", "--recursive", cwd=folder)
        run("remote", "set-url", "origin", hide(address), cwd=folder)  # A query may hold a token.

    if (ref or "").startswith("-"):
        raise UsageError(f"'{ref}' is not a git ref.")
    # A branch moves, so the cache goes by the commit. A ref that is a commit is not listed.
    lines = run("ls-remote", "--", address, ref or "HEAD", "refs/tags/*").splitlines()
    listed = {name: commit for commit, _, name in (line.partition("\t") for line in lines)}
    # ls-remote matches the ends of names. These are the ones that git itself would try, in order.
    names = [f"{prefix}{ref or 'HEAD'}" for prefix in ("", "refs/", "refs/tags/", "refs/heads/")]
    commit = next((listed[name] for name in names if name in listed), None)
    key = (address, commit or ref, submodules)
    clone = _once("clones", key, fill)
    tags = _tags_in_history(clone, listed)
    return clone if tags == git.tags(clone) else _once("clones", (*key, tags), fill)
