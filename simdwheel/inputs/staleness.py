"""Whether a record's inputs still hold. Builds, stages and the gate all ask this one question."""

from collections.abc import Sequence

from simdwheel.inputs import other_checkout, same_checkout
from simdwheel.inputs.record import Inputs, Workspace
from simdwheel.text import some

OTHER_ACTION = "the location or the download of its source, its tools or its options changed"
_NAMES_SHOWN = 3


def why_stale(
    inputs: Inputs,
    workspace: Workspace | None,
    *,
    settings: str = "",
    action: str | None = None,
    siblings: Sequence[Inputs] = (),
) -> str | None:
    """Why a record no longer holds, as in "top.c changed". None if it does.

    `settings` is what the matrix now says, if it has a say. A stage that could run here gives its
    `action`, and the record must then hold as if it had been made here. The gate has none.
    `siblings` are the records of the project's other stages. What those wrote is no change.
    """
    if inputs.is_partial:
        return "simdwheel has begun to record inputs that this evidence lacks"
    if settings and settings != inputs.settings:
        return "its settings in matrix.yaml or on the command line changed"
    if action is not None and inputs.unobserved:
        return f"its files were not observed, as {inputs.unobserved}"
    if action not in (None, inputs.action):
        return OTHER_ACTION
    if workspace is None:
        return None
    outputs = {name for each in (inputs, *siblings) for name in each.outputs}
    if action is not None or workspace.is_home_of(inputs):
        changed = same_checkout.changes(inputs, workspace.root, siblings, outputs)
    else:
        changed = other_checkout.changes(inputs, workspace, siblings, outputs)
    return f"{some(list(dict.fromkeys(changed)), _NAMES_SHOWN)} changed" if changed else None
