"""Bytes become the same text, however they were saved."""

import pytest

from simdwheel.text import decode


@pytest.mark.parametrize("text", ["6.5.0\n", "ab", "é: “1”\n", "\x1b[1m+--+\x1b[0m\n" * 9])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_short_and_unwordlike_text_is_not_taken_for_another_encoding(text, encoding):
    assert decode(text.encode(encoding)) == text
