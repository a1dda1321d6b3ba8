"""What the tracer's log holds, and what a traced command can say to the tracer.

The log gets a record for each change to a path, and for the first use of each other kind. A record
is four fields, each ended by a NUL: the `Use`, the path, what the path led to, and the `stamp` of
that. The last two are empty for a path that led nowhere. For a folder that was listed, the last has
each name in it after a slash. For a file that is about to be changed for the first time, the stamp
is followed by a space and the file's `digest`. Each symbolic link on the way to a path gets a
record of its own. `trace.py` reads the log.
"""

import os

_DIGEST_LENGTH = 16


class Use:
    """What a process did with a path."""

    PROBE = b"p"
    """It asked whether the path exists, or for its size or time."""
    READ = b"r"
    """It opened or ran a file, or opened a folder to list it."""
    IMPORT = b"i"
    """Python listed a folder in search of modules."""
    SEARCH = b"s"
    """It listed a folder while pip was installing, perhaps in search of packages."""
    LINK = b"l"
    """The path is a symbolic link on the way to another path. The third field is its text."""
    WRITE = b"w"
    """It emptied a file, or made or removed the path. Nothing of the old content is left."""
    EDIT = b"e"
    """It opened a file for writing and kept the content, as `touch` and `>>` do."""
    ATTRIBUTES = b"a"
    """It changed a file's mode, owner, times or count of links, and so its stamp."""
    MOVE = b"m"
    """It renamed the path, and so all that lies below it."""
    CLOSE = b"c"
    """It has finished writing a file. The stamp is the one that it left."""
    BEGIN = b"b"
    """It is about to write a file from its start."""
    FINISH = b"d"
    """That file is whole, as its writer has gone on to other work, or has ended with success."""
    FOREIGN_WRITE = b"f"
    """A process that is not traced wrote to a file that this one has written too."""
    BLIND = b"!"
    """The trace is incomplete. The second field is the reason."""


CHANGES = frozenset((Use.WRITE, Use.EDIT, Use.ATTRIBUTES, Use.MOVE))
"""The uses after which a file may have another stamp."""

IMPORT_SIGNAL = b"/dev/null/simdwheel-import"
"""A Python probes this path to say that the next folder it opens is searched for modules."""
PAUSE_SIGNAL, RESUME_SIGNAL = b"/dev/null/simdwheel-pause", b"/dev/null/simdwheel-resume"
"""A build probes these around simdwheel's own steps, which look at tools that it may never use."""
PIP_SIGNAL = b"/dev/null/simdwheel-pip"
"""From here to the next `RESUME_SIGNAL`, pip is installing packages."""


def stamp(status: os.stat_result) -> str:
    """A short text that any change to a file changes."""
    return f"{status.st_ino:x}-{status.st_size:x}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"


def digest(path: str | bytes) -> str:
    """A short text that stands for the content of a regular file."""
    import hashlib  # Most traced runs change no file that was there before them.

    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]
