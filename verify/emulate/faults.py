"""Names the instruction, function and library at which a process got SIGILL."""

import re
from pathlib import Path

from simdwheel.levels import X86
from simdwheel.verify.binary.features import masks_for
from simdwheel.verify.emulate.results import Fault

MAPPING = re.compile(r"^(\w+)-(\w+) \S+ (\w+) \S+ \d+ +(/.*)$", re.MULTILINE)
"""A line of /proc/PID/maps: the start, the end, the offset and the file."""


def fault_at(address: int, maps: str, code: bytes, arch: str) -> Fault:
    """`code` is what the process's memory held there, which counts where no file is mapped."""
    from simdwheel.verify.binary import symbols
    from simdwheel.verify.binary.decode import aarch64, x86, x86_forms

    library = function = None
    for start, end, offset, name in MAPPING.findall(maps):
        if int(start, 16) <= address < int(end, 16) and Path(name).is_file():
            library, place = name, address - int(start, 16) + int(offset, 16)
            function = symbols.function_at(Path(name), place)
            address = symbols.address_of(Path(name), place) or place
            with Path(name).open("rb") as file:
                file.seek(place)
                code = file.read(x86.LONGEST)
            break
    if arch == X86:
        text, mask = x86.text_of(code, address), x86_forms.needs_of(code)
    else:
        text, mask = aarch64.text_of(code), aarch64.row_of(int.from_bytes(code[:4], "little")).needs
    masks = masks_for(arch)
    return Fault(text, masks.features(mask), masks.level(mask).name, library, function, address)
