import numpy as np
import pytest

from simdwheel import store
from simdwheel.verify.bench import outputs
from simdwheel.verify.bench.guest.flatten import flatten

NAN = float("nan")


def output(value):
    return store.adapter(outputs.Output).validate_python({"leaves": flatten(value)})


def difference(old, new, precision="fp32"):
    return outputs.difference(output(old), output(new), outputs.tolerance(None, precision))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (1.0, 1.000001),
        ([1.0, 2.0, 1e-9], [1.0, 2.0, -1e-9]),
        (np.arange(4, dtype="float32"), [0.0, 1.0, 2.0, 3.0]),
        ({"a": 1, "b": [NAN, 2.0]}, {"b": [NAN, 2.0], "a": 1}),
    ],
)
def test_rounding_is_not_a_difference(old, new):
    assert difference(old, new) is None


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (1.0, 1.01, "1.01 against 1.0"),
        (1e-12, 2e-12, "2e-12"),
        (10**9, 10**9 + 1, "1000000001"),
        (2**80, 2**80 + 1, "against"),
        ([1.0, 2.0], [1.0, NAN], "result[1] is nan"),
        ([1.0, 2.0], [1.0, float("inf")], "result[1] is inf"),
        ([1e9, 1.0, 1.0], [1e9, 1.0, 2.0], "result[2]"),
        ((4e9, 0.0), (4e9, 1.0), "result[1]"),
        ([0.0, 0.0], [0.0, 1e-9], "result[1]"),
        (np.zeros((2, 3)), np.zeros((3, 2)), "shape"),
        ({"a": 1}, {"b": 1}, "result['a']"),
        ("x" * 999 + "a", "x" * 999 + "b", "sha256"),
        (1.0, None, "0 parts"),
        (1 + 1j, 1 + 2j, "result[1]"),
    ],
)
def test_a_difference_is_named(old, new, words):
    assert words in difference(old, new)


def test_the_tolerance_follows_the_precision():
    old = np.linspace(1, 2, 50)
    half = old.astype("float16")
    assert difference(old, half, "fp32")
    assert difference(old, half, "fp16") is None
    assert difference(old, old * 2, "int8")


@pytest.mark.parametrize("value", [None, [], [NAN, NAN], np.zeros(0)])
def test_agreeing_on_nothing_is_not_a_comparison(value):
    assert output(value).why_not_comparable()
