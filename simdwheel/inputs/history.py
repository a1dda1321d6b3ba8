"""What the runs of one stage did with one path, as the tracer logged it."""

from dataclasses import dataclass, field

from simdwheel.inputs.tracer.records import CHANGES, Use


@dataclass
class History:
    """The uses of a path, in their order. A *run* is one traced command, and has a number."""

    stamp: str
    """At its first use. Empty if it was absent."""
    uses: set[bytes] = field(default_factory=set)
    names: set[str] | None = None
    """What was in it, if it is a folder and was listed."""
    was_read_first: bool = False
    """Whether it was read or moved before the stage replaced it, so its old content mattered."""
    was_sought_first: bool = False
    """Whether the stage looked for it before replacing it, and so might use one that it finds."""
    old_digest: str = ""
    """Of a file's content just before the stage first changed it."""
    was_disturbed: bool = False
    """Whether it got another stamp after the stage read it, and before the stage changed it."""
    had_another_writer: bool = False
    """Whether another process wrote it during a run, after that run had written it."""

    _known_stamp: str = ""
    """The stamp that it has if nobody else has changed it. Empty while the stage changes it."""
    _changed_between_runs: bool = False
    _last_run: int = -1
    _last_run_to_change_it: int = -1
    _digests_before_runs: list[str] = field(default_factory=list)
    """Its content before each run that changed it, or that opened it to do so."""

    @property
    def was_read(self) -> bool:
        """Whether a run opened it for its content."""
        return Use.READ in self.uses

    def add(self, run: int, use: bytes, stamp: str, digest: str) -> None:
        """Take in the next use. For a folder that was listed, `stamp` has its names."""
        if use == Use.FOREIGN_WRITE:
            self.had_another_writer = True
        elif use == Use.CLOSE:
            self._known_stamp = stamp
        elif stamp.startswith("/"):
            self._add_use(use, stamp, digest)
            if self.names is None:
                self.names = set(filter(None, stamp.split("/")))
        else:
            self._add_use(use, stamp, digest)
            self._follow_stamp(run, use, stamp, digest)

    def _add_use(self, use: bytes, stamp: str, digest: str) -> None:
        if use in CHANGES and not self.uses & CHANGES:
            self.old_digest = digest
            self.was_disturbed = bool(digest) and self.was_read_first and stamp != self.stamp
        if Use.WRITE not in self.uses and use not in (Use.WRITE, Use.EDIT):
            self.was_sought_first = True
            self.was_read_first |= use in (Use.READ, Use.MOVE) and bool(self.stamp)
        self.uses.add(use)

    def _follow_stamp(self, run: int, use: bytes, stamp: str, digest: str) -> None:
        if self._known_stamp not in ("", stamp):
            self.had_another_writer |= run == self._last_run
            self._changed_between_runs |= run != self._last_run
        if use in CHANGES:
            self._known_stamp = ""
            if run != self._last_run_to_change_it:
                self._digests_before_runs.append(digest)
            self._last_run_to_change_it = run
        elif run != self._last_run:
            self._known_stamp = stamp
        self._last_run = run

    def changed_outside_the_runs(self, stamp_now: str) -> bool:
        """Whether it changed between two traced runs, or after the last one."""
        return self._changed_between_runs or self._known_stamp not in ("", stamp_now)

    def another_run_explains(self, digest_now: str) -> bool:
        """Whether a run that was not traced could have left it as it is now.

        That is not so if the last traced run only read it, or if the runs only touched it.
        """
        if self._last_run_to_change_it != self._last_run:
            return False
        before = self._digests_before_runs
        is_only_touched = Use.WRITE not in self.uses and len(before) > 1 and len(set(before)) == 1
        return not is_only_touched or digest_now == before[0]
