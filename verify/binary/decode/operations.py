"""The integer operations of P-code, on values of at most a machine word."""

from collections.abc import Callable
from functools import cache

Exact = Callable[[int, int], int]

_PREDICATES = {"EQUAL", "NOTEQUAL", "LESS", "LESSEQUAL", "SLESS", "SLESSEQUAL"}
_PREDICATES |= {"CARRY", "SCARRY", "SBORROW"}


class Operation:
    """One operation at one size. EXTRACT and INSERT move `size` bytes at bit `shift` of a word."""

    def __init__(self, name: str, size: int, out: int, shift: int, exact: Exact) -> None:
        self.name, self.bits, self.shift, self.exact = name, 8 * size, shift, exact
        self.compares = name in _PREDICATES
        self.input_mask = (1 << 8 * size) - 1
        self.mask = 1 if self.compares or name.startswith("BOOL") else (1 << 8 * out) - 1
        self.absorbs = name in ("AND", "OR", "MULT", "INSERT", "BOOL_AND", "BOOL_OR")
        """Whether one known operand can make part of the result known."""


@cache
def operation(name: str, size: int, out: int, shift: int = 0) -> Operation | None:
    """By P-code's name without `INT_`. None for floating point and the like."""
    bits, mask, wide = 8 * size, (1 << 8 * size) - 1, (1 << 8 * out) - 1
    sign, rest = 1 << (bits - 1), ~(mask << shift)

    def signed(value: int) -> int:
        return (value ^ sign) - sign

    def quotient(a: int, b: int) -> int:
        return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1) if b else 0

    table: dict[str, Exact] = {
        "ADD": lambda a, b: a + b & mask,
        "SUB": lambda a, b: a - b & mask,
        "MULT": lambda a, b: a * b & mask,
        "DIV": quotient,
        "REM": lambda a, b: a % b if b else 0,
        "SDIV": lambda a, b: quotient(signed(a), signed(b)) & mask,
        "SREM": lambda a, b: signed(a) - signed(b) * quotient(signed(a), signed(b)) & mask,
        "2COMP": lambda a, b: -a & mask,
        "NEGATE": lambda a, b: a ^ mask,
        **dict.fromkeys(("AND", "BOOL_AND"), int.__and__),
        **dict.fromkeys(("OR", "BOOL_OR"), int.__or__),
        **dict.fromkeys(("XOR", "BOOL_XOR"), int.__xor__),
        "BOOL_NEGATE": lambda a, b: a ^ 1,
        "LEFT": lambda a, b: a << b & mask if b < bits else 0,
        "RIGHT": lambda a, b: a >> b if b < bits else 0,
        "SRIGHT": lambda a, b: signed(a) >> min(b, bits) & mask,
        "SEXT": lambda a, b: (a ^ sign) - sign & wide,
        "EXTRACT": lambda a, b: a >> shift & mask,
        "INSERT": lambda a, b: a & rest | b << shift,
        "POPCOUNT": lambda a, b: a.bit_count(),
        "LZCOUNT": lambda a, b: bits - a.bit_length(),
        "EQUAL": lambda a, b: 1 if a == b else 0,
        "NOTEQUAL": lambda a, b: 1 if a != b else 0,
        "LESS": lambda a, b: 1 if a < b else 0,
        "LESSEQUAL": lambda a, b: 1 if a <= b else 0,
        "SLESS": lambda a, b: 1 if a ^ sign < b ^ sign else 0,
        "SLESSEQUAL": lambda a, b: 1 if a ^ sign <= b ^ sign else 0,
        "CARRY": lambda a, b: a + b >> bits,
        "SCARRY": lambda a, b: 1 if ~(a ^ b) & (a ^ a + b) & sign else 0,
        "SBORROW": lambda a, b: 1 if (a ^ b) & (a ^ a - b) & sign else 0,
    }
    return Operation(name, size, out, shift, table[name]) if name in table else None
