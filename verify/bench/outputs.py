"""Whether two runs computed the same thing."""

import base64
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

# Rounding in a deep network adds up to some tens of the format's own steps.
TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2, "bf16": 1e-1, "int8": 3e-1}


@dataclass(frozen=True)
class Leaf:
    """An array or a text within a result. Numbers are 64-bit, in base 64."""

    path: str
    kind: Literal["float", "int", "text"]
    shape: tuple[int, ...]
    data: str

    def values(self) -> NDArray[Any]:
        """Its numbers, in one row."""
        kind = np.float64 if self.kind == "float" else np.int64
        return np.frombuffer(base64.b64decode(self.data), kind)


@dataclass(frozen=True)
class Output:
    """What one step returned. `note` says why there are no leaves."""

    leaves: tuple[Leaf, ...] = ()
    note: str = "the workload returns no result"

    def why_not_comparable(self) -> str | None:
        """None if agreeing with this output would mean something."""
        if not self.leaves:
            return self.note
        if all(
            leaf.kind != "text" and not np.isfinite(leaf.values()).any() for leaf in self.leaves
        ):
            return "the result holds no finite number"
        return None


@dataclass(frozen=True)
class Tolerance:
    """The relative error allowed. Whole numbers must be equal unless `integers` is set."""

    relative: float
    integers: bool = False


def tolerance(chosen: float | None, *precisions: str) -> Tolerance:
    """The user's tolerance, or else that of the coarsest precision."""
    if chosen is not None:
        return Tolerance(chosen, integers=chosen > 0)
    return Tolerance(max(TOLERANCES[precision] for precision in precisions))


def from_texts(texts: list[str]) -> Output:
    """The result of a command, from the pieces of its output that a pattern picked."""

    def leaf(index: int, text: str) -> Leaf:
        for kind, dtype in (("int", np.int64), ("float", np.float64)):
            try:
                data = base64.b64encode(dtype(text).tobytes()).decode()
            except (ValueError, OverflowError):
                if text.strip().lstrip("+-").isdigit():
                    break
                continue
            return Leaf(f"result[{index}]", "int" if kind == "int" else "float", (), data)
        return Leaf(f"result[{index}]", "text", (), text)

    return Output(tuple(leaf(index, text) for index, text in enumerate(texts)))


def _errors(old: NDArray[Any], new: NDArray[Any]) -> NDArray[Any]:
    """Each error, relative to the value's size, or to the array's usual size if that is larger.

    Its own size alone would fail values that cancel to nearly nothing. The largest value
    would let one outlier hide errors in all the rest, so the usual size is the median.
    """
    old, new = old.astype(np.float64), new.astype(np.float64)
    sizes = np.abs(old[np.isfinite(old) & (old != 0)])
    usual = np.quantile(sizes, 0.5, method="lower") if sizes.size else 0.0
    with np.errstate(all="ignore"):
        errors = np.abs(old - new) / np.maximum(np.maximum(np.abs(old), np.abs(new)), usual)
    errors[np.isnan(errors)] = np.inf
    errors[(old == new) | (np.isnan(old) & np.isnan(new))] = 0
    return np.asarray(errors)


def _leaf_difference(old: Leaf, new: Leaf, allowed: Tolerance) -> str | None:
    if old == new:
        return None
    if old.path != new.path:
        return f"one has {old.path} where the other has {new.path}"
    if "text" in (old.kind, new.kind):
        shown = [leaf.data if leaf.kind == "text" else "a number" for leaf in (new, old)]
        return f"{old.path} is {shown[0]} against {shown[1]}"
    if old.shape != new.shape:
        return f"{old.path} has shape {list(new.shape)} against {list(old.shape)}"
    before, after = old.values(), new.values()
    exact = old.kind == new.kind == "int" and not allowed.integers
    errors = before != after if exact else _errors(before, after)
    wrong = int(np.count_nonzero(errors > (0 if exact else allowed.relative)))
    if not wrong:
        return None
    worst = int(errors.argmax())
    place = "".join(f"[{index}]" for index in np.unravel_index(worst, old.shape))
    text = f"{old.path}{place} is {after[worst].item()!r} against {before[worst].item()!r}"
    if not exact:
        text += f", an error of {errors[worst]:.2g} where {allowed.relative:g} is allowed"
    return text + (f" ({wrong:,} of {errors.size:,} values differ)" if errors.size > 1 else "")


def difference(old: Output, new: Output, allowed: Tolerance) -> str | None:
    """The first place where `new` departs from `old`, or None where they agree."""
    for before, after in zip(old.leaves, new.leaves, strict=False):
        if found := _leaf_difference(before, after, allowed):
            return found
    if len(old.leaves) != len(new.leaves):
        return f"the result has {len(new.leaves)} parts against {len(old.leaves)}"
    return None
