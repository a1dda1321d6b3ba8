"""This machine, as blocks."""

from simdwheel.host import DISPATCH_VARIABLES, Host
from simdwheel.report.document import Block, Heading, Table, Text
from simdwheel.text import plural


def host_blocks(host: Host) -> list[Block]:
    """The CPU, its levels, the tools, and the variables that alter dispatch."""
    machine = host.machine
    memory = f", {machine.memory / 2**30:.0f} GiB" if machine.memory else ""
    levels = tuple(
        (name, Text(f"no: it lacks {', '.join(lacks)}", "doubt") if lacks else Text("yes", "good"))
        for name, lacks in host.levels.items()
    )
    tools = tuple(
        (tool.name, tool.purpose, tool.version or "-", tool.path or Text("not found", "doubt"))
        for tool in host.tools
    )
    variables = tuple(
        (name, DISPATCH_VARIABLES[name], value) for name, value in machine.variables.items()
    )
    unset = [name for name in DISPATCH_VARIABLES if name not in machine.variables]
    return [
        Heading(machine.cpu),
        Text(f"{machine.arch}, {plural(machine.cpus, 'CPU')}{memory}. {machine.system}."),
        Table(("Level", "Runs here"), levels)
        if levels
        else Text("simdwheel has no levels for it."),
        Table(("Tool", "For", "Version", "Path"), tools),
        Table(("Variable that alters dispatch", "Read by", "Value"), variables)
        if variables
        else Text("No variable that alters dispatch is set."),
        Text(f"Not set: {', '.join(unset) or 'none'}."),
    ]
