"""Builds each case with and without its mistake, and has qemu confirm what each build does."""

import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import zipfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from simdwheel import audit
from tests.verify.audit.pairs.cases import ARM_GCC, CPUS, GCC, SUFFIXES, Build, Case

HERE = Path(__file__).resolve().parent
COMMON = HERE / "common"
MODULES = {
    "_cpu": "cpu_flags()",
    "_sum_plain": "sum_plain(samples,count)",
    "_sum_avx2": "sum_avx2(samples,count)",
}


class Subject(NamedTuple):
    case: Case
    build: Build
    bug: bool
    target: Path  # What is audited.
    command: list  # What is run.


def call(command, *arguments):
    subprocess.run([*command.split(), *arguments], check=True)


class Builder:
    def __init__(self, work):
        self.work = work
        for name in ("archive", "driver", "module", "sibling"):
            setattr(self, name, cache(getattr(self, name)))

    def folder(self, *names):
        path = self.work.joinpath(*names)
        path.mkdir(parents=True, exist_ok=True)
        return path

    def compile(self, build, source, folder, flags=""):
        compiler = f"{build.cxx} -std=c++17" if source.suffix == ".cpp" else build.cc
        flags += " " + SUFFIXES.get(source.stem.rpartition("_")[2], "")
        made = folder / f"{source.stem}.o"
        call(
            f"{compiler} -c -w -fPIC -fvisibility=hidden {flags}", "-I", COMMON, source, "-o", made
        )
        return made

    def archive(self, build):
        """The shared code, of which the linker takes only what a case uses."""
        folder = self.folder("common", build.arch, build.name)
        sources = [COMMON / "plain.c", COMMON / "samples.c", *(COMMON / build.arch).glob("*.c")]
        call(
            "ar rcs",
            folder / "common.a",
            *(self.compile(build, s, folder) for s in sorted(sources)),
        )
        return folder / "common.a"

    def driver(self, arch):
        made = self.folder("common", arch) / "driver"
        call((GCC if arch == "x86_64" else ARM_GCC).cc, COMMON / "driver.c", "-ldl", "-o", made)
        return made

    def link(self, build, made, *inputs, cxx=False):
        linker = f"{build.cxx if cxx else build.cc} {build.link} -shared -fPIC -s"
        call(linker, *inputs, self.archive(build), "-o", made)
        return made

    def module(self, build, name):
        folder = self.folder("modules", build.name)
        include = f"-I{COMMON}", f"-I{sysconfig.get_paths()['include']}"
        defines = f"-DNAME={name}", f"-DWORK={MODULES[name]}"
        return self.link(build, folder / f"{name}.so", *include, *defines, COMMON / "module.c")

    def sibling(self, build):
        made = self.folder("siblings", build.name) / "libsum_avx2.so"
        source = COMMON / "x86_64/sum_avx2.c"
        return self.link(build, made, "-mavx2", f"-I{COMMON}", f"-Wl,-soname,{made.name}", source)

    def library(self, case, build, bug, made, *extra, behind=False):
        path = HERE / case.path
        sources = sorted(path.glob("*.c*")) if path.is_dir() else [path]
        folder, objects = self.folder("objects"), []
        for source in sources:
            flags = "-DBUG" + " -mavx2" * (source.name == case.wide) if bug else ""
            objects.append(self.compile(build, source, folder, flags + " -Drun=work" * behind))
        if behind:
            objects.append(self.compile(build, COMMON / "behind_an_argument.c", folder))
            extra += (f"-Wl,--version-script={COMMON / 'exports.map'}",)
        return self.link(build, made, *objects, *extra, cxx=sources[0].suffix == ".cpp")

    def subject(self, case, build, bug, behind=False):
        """With `behind`, the entry does the work only if its argument says so."""
        name = f"{case.name}_{build.name}_{'bug' if bug else 'sound'}".replace("-", "_")
        name += "_behind" * behind
        source, target = HERE / case.path, self.work / f"{name}.so"
        command = [self.driver(build.arch), target]
        if source.suffix == ".rs":
            flags = "--edition 2021 --crate-type cdylib -Cstrip=symbols" + " --cfg BUG" * bug
            call(f"{build.cc} {flags}", source, "-o", target)
        elif source.suffix == ".in":
            package = self.folder(name, "pair")
            halves = r"# if BUG\n(.*?)# else\n(.*?)# endif\n"
            text = re.sub(halves, r"\1" if bug else r"\2", source.read_text(), flags=re.S)
            (package / "__init__.py").write_text(text.partition("\n")[2])
            for module in MODULES:
                shutil.copy(self.module(build, module), package)
            script = (
                f"import sys; sys.path[:0] = [{str(package.parent)!r}]; import pair; pair.run()"
            )
            target, command = wheel(package), [sys.executable, "-BIS", "-c", script]
        elif source.parent.name == "packages":
            package = self.folder(name, "pair")
            sibling = shutil.copy(self.sibling(build), package)
            extra = "-Wl,-rpath,$ORIGIN,--as-needed", sibling, "-ldl"
            command[1] = self.library(
                case, build, bug, package / "libpair.so", *extra, behind=behind
            )
            target = wheel(package)
        else:
            self.library(case, build, bug, target, behind=behind)
        return Subject(case, build, bug, target, command)


def wheel(package):
    root = package.parent
    made = root.with_name(f"{root.name}-1-py3-none-linux_x86_64.whl")
    with zipfile.ZipFile(made, "w") as archive:
        for path in sorted(package.iterdir()):
            archive.write(path, path.relative_to(root))
        archive.writestr(f"{root.name}-1.dist-info/METADATA", f"Name: {root.name}\nVersion: 1\n")
    return made


def confirmed(subject):
    """Whether qemu shows what the case claims. It has no model with AVX-512."""
    arm = subject.build.arch == "aarch64"
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"] if arm else ["qemu-x86_64"]
    model, oldest = CPUS[subject.case.cpu][0], "cortex-a53" if arm else "qemu64"
    expected = {model: -signal.SIGILL} if subject.bug else {model: 0, oldest: 0, "max": 0}
    return all(
        subprocess.run([*qemu, "-cpu", cpu, *subject.command], capture_output=True).returncode
        == code
        for cpu, code in expected.items()
        if cpu
    )


def verdicts(subjects, folder):
    """Whether each build of one case runs on that case's CPU, by the audit."""
    if " " in (cpu := CPUS[subjects[0].case.cpu][1]):
        (folder / "cpuinfo").write_text(f"flags : {cpu}\n")
        cpu = str(folder / "cpuinfo")
    report = audit(*(it.target for it in subjects), cpu=cpu, cache=False)
    assert [error for target in report.targets for error in target.errors] == []
    return report.checks
