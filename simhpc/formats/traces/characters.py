"""What the compiled readers of both formats know of text, which they are given as bytes."""

import re
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import jit_inline

Text = NDArray[np.uint8]
NEWLINE, ZERO, MINUS = b"\n0-"


def as_text(text: str) -> Text:
    """With plain blanks, and a line break at its end, so that no search runs past that."""
    plain = text if text.isascii() else re.sub(r"[^\S\n]", " ", text)
    return np.frombuffer(f"{plain}\n".encode(), np.uint8)


def quoted(text: Text) -> str:
    return text[:1000].tobytes().decode(errors="ignore").partition("\n")[0].strip()[:60]


@jit_inline
def is_blank(byte: int) -> bool:
    return byte == 32 or (9 <= byte <= 13 and byte != NEWLINE)


@jit_inline
def is_digit(byte: int) -> bool:
    return ZERO <= byte <= ZERO + 9


@jit_inline
def is_letter(byte: int) -> bool:
    return 97 <= byte | 32 <= 122


@jit_inline
def coded(code: int, byte: int) -> int:
    """The code of a word with one more character. It is a hash of 55 bits, which is the same in any letter case."""
    return code * 131 + (byte | 32) & (1 << 55) - 1


def code_of(word: str) -> int:
    return reduce(coded, word.encode(), 0)
