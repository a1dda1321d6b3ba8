"""Reads a CPU's flags from pasted lscpu, /proc/cpuinfo, sysctl or Coreinfo output.

Text is read by its structure, so that prose around it ("there is no avx here") adds no feature.
"""

import re
from collections.abc import Iterator

from simdwheel.levels import ARM, LADDERS, X86, known_features

KERNEL_NAMES = {
    "pni": "sse3",
    "abm": "lzcnt",
    "atomics": "lse",
    "asimdrdm": "rdm",
    "asimdhp": "fp16",
    "asimddp": "dotprod",
    "lrcpc": "rcpc",
    "ilrcpc": "rcpc2",
    "asimdfhm": "fhm",
    "paca": "pauth",
}
# The spellings of macOS, Coreinfo and py-cpuinfo, where more than punctuation differs.
_OTHER_NAMES = {
    "avx1.0": "avx",
    "avx2_0": "avx2",
    "supplementalsse3": "ssse3",
    "sha": "sha_ni",
    "rdrnd": "rdrand",
    "pclmuldq": "pclmulqdq",
    "armv8_crc32": "crc32",
    "armv8_1_atomics": "lse",
    "lrcpc2": "rcpc2",
    "sha256": "sha2",
    "frintts": "frint",
    "advsimd": "asimd",
    "neon": "asimd",
}
# Linux's flags that are plain words, and no feature that an audit names. Most others hold a `_`.
_OTHER_FLAGS = frozenset(
    """fpu vme de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat pse36 clflush dts acpi mmx
    fxsr sse sse2 ss ht tm pbe syscall nx mmxext pdpe1gb rdtscp lm 3dnowext art pebs bts nopl
    xtopology aperfmperf eagerfpu rapl dtes64 monitor vmx smx est tm2 sdbg xtpr pdcm pcid dca x2apic
    xsave osxsave hypervisor svm extapic misalignsse 3dnowprefetch osvw ibs skinit wdt lwp tce
    topoext bpext mwaitx cpb epb pti ssbd mba ibrs ibpb stibp vnmi flexpriority ept vpid vmmcall
    fsgsbase hle smep erms invpcid cqm mpx smap clflushopt clwb xsaveopt xsavec xgetbv1 xsaves
    clzero irperf xsaveerptr rdpru wbnoinvd cppc dtherm ida arat pln pts hwp hfi npt lbrv
    flushbyasid
    decodeassists pausefilter pfthreshold avic vgif x2avic umip pku ospke waitpkg tme la57 rdpid
    cldemote movdiri movdir64b enqcmd fsrm serialize tsxldtrk pconfig ibt succor smca sev sgx
    fp asimd evtstrm pmull sha1 fphp dcpop dit uscat ssbs sb pacg dcpodp flagm2 sveaes svepmull
    svebitperm svesha3 svesm4 svei8mm svebf16 dgh rng bti mte ecv afp wfxt""".split()  # noqa: SIM905
)
_NEGATIONS = frozenset({"no", "not", "without", "lacks", "missing", "but", "except"})
_MOST_UNKNOWN_SHARE = 0.25
_QUOTING = re.compile(r"(?m)^[>#|\t ]+")
_LABEL = re.compile(r".*[:\uff1a]")
_FIRST_LABEL = re.compile(r"[^:\uff1a]*[:\uff1a]")
_COREINFO_ROW = re.compile(r"(?m)^([A-Z0-9][\w.-]*(?: [A-Z0-9]+)?)[ \t]+([*-])[ \t]+\S")
_SYSCTL_LIST = re.compile(r"(?m)^machdep\.cpu\.\w*features ?[:=]((?:\s+[A-Z0-9_.]+(?!\S))*)")
_SYSCTL_SWITCH = re.compile(r"(?m)^hw\.optional\.(?:arm\.)?(?:FEAT_)?(\w+) ?[:=] *(\d)")
_MODEL = re.compile(
    r"(?im)^\W*(?:model name|machdep\.cpu\.brand_string)\s*:[ \t]*(\S.*?)\s*$"
    r"|^((?:\d+th Gen )?(?:Intel\(R\)|AMD) [^:\n]*?)\s*$"
)


def _bare(name: str) -> str:
    return re.sub(r"[\s._-]", "", name.lower())


_FEATURES = {_bare(it): it for arch in (X86, ARM) for it in known_features(arch)}
_FEATURES |= {_bare(theirs): ours for theirs, ours in (KERNEL_NAMES | _OTHER_NAMES).items()}


def feature_name(flag: str) -> str:
    """A flag under the name that `levels` has for it, if it has one."""
    return _FEATURES.get(_bare(flag), flag.lower())


def _is_other_flag(word: str) -> bool:
    """Whether a word marks a list of flags. Prose names features, and hardly ever these."""
    return word in _OTHER_FLAGS or (
        _bare(word) not in _FEATURES and bool(re.fullmatch(r"[a-z0-9]+(_[a-z0-9]+)+", word))
    )


def _leading_flags(words: list[str]) -> list[str]:
    """The flags with which a line begins. An unknown word is one only amid many that are known."""
    end = unknown = 0
    for at, word in enumerate(words):
        if word in _NEGATIONS or not re.fullmatch(r"[\w.]+", word):
            break
        if _is_other_flag(word):
            end = at + 1 if unknown <= _MOST_UNKNOWN_SHARE * (at + 1) else end
        elif _bare(word) in _FEATURES:
            end += end == at
        else:
            unknown += 1
    return words[:end]


def _linux_lists(text: str) -> Iterator[set[str]]:
    """Lists are known by their content, as labels are translated and pastes wrap or quote lines."""
    flags: set[str] = set()
    after_a_gap = False
    for line in [*text.lower().split("\n"), ":"]:
        # Either prose stands before the label, or it follows the flags and has a colon itself.
        readings = [
            re.findall(r"[^\s,'\"`\[\]]+", it.sub("", line, 1)) for it in (_FIRST_LABEL, _LABEL)
        ]
        words = max(readings, key=lambda it: len(_leading_flags(it)))
        found, labelled = _leading_flags(words), bool(_LABEL.match(line))
        # A wrapped line may begin with the rest of a word, or with a flag that is not known.
        if not (found or labelled) and any(map(_is_other_flag, rest := _leading_flags(words[1:]))):
            words, found = words[1:], [] if words[0] in _NEGATIONS else rest
        is_sure = any(map(_is_other_flag, found))
        goes_on = is_sure or (found == words and not (after_a_gap and len(words) < 4))
        if labelled or (words and not goes_on):
            if {"fpu", "sse2"} <= flags or {"fp", "asimd"} <= flags:
                yield flags
            flags = set()
        if labelled or goes_on:
            flags.update(found)
        after_a_gap = not words


def _with_unlisted(present: set[str], listed: set[str]) -> set[str]:
    """Coreinfo has no row for some features. Each CPU with a level's own feature has those too."""
    for level, own in zip(LADDERS[X86][1:], ("sse4_2", "avx", "avx2", "avx512f"), strict=True):
        if own in present:
            present = present | level.features - listed
    return present


def flag_lists(text: str) -> list[set[str]]:
    """Each list of flags in the text. /proc/cpuinfo has one for each core."""
    text = _QUOTING.sub("", text)
    lists = list(_linux_lists(_COREINFO_ROW.sub(":", _SYSCTL_LIST.sub("", text))))
    rows = [(feature_name(name), mark == "*") for name, mark in _COREINFO_ROW.findall(text)]
    if ("sse2", True) in rows:
        absent = {name for name, has in rows if not has}
        listed = {name for name, _ in rows}
        lists.append(_with_unlisted(listed - absent, listed))
    switches = [(feature_name(name), on != "0") for name, on in _SYSCTL_SWITCH.findall(text)]
    darwin = {feature_name(it) for found in _SYSCTL_LIST.findall(text) for it in found.split()}
    darwin |= {name for name, on in switches if on}
    if {"sse2", "asimd"} & darwin:
        # Only machdep.cpu's lists name popcnt, lzcnt and movbe.
        if "sse2" in darwin and "machdep.cpu.extfeatures" not in text:
            darwin = _with_unlisted(darwin, {name for name, _ in switches})
        lists.append(darwin - {name for name, on in switches if not on})
    return lists


def model_name(text: str) -> str | None:
    """The name of the CPU, if the text gives it."""
    found = _MODEL.search(_QUOTING.sub("", text))
    return found[1] or found[2] if found else None
