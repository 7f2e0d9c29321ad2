"""Instructions of the processor that Numba has no name for. Each also runs as plain Python."""

from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numba.extending import intrinsic, overload


def highest_bit(value: Any) -> int:
    """The position of the highest one bit of a positive int64."""
    return int(value).bit_length() - 1


def lowest_bit(value: Any) -> int:
    return highest_bit(int(value) & -int(value))


def is_less(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """For tuples of int64 that are not negative."""
    return first < second


@intrinsic
def _llvm_is_less(typing_context: Any, first: Any, second: Any) -> Any:
    """Each tuple is one long number, so that comparing takes a subtraction for each word and no branch."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide, numbers = ir.IntType(64 * len(first)), []
        for words in arguments:
            numbers.append(wide(0))
            for word in cgutils.unpack_tuple(builder, words):
                numbers[-1] = builder.or_(builder.shl(numbers[-1], wide(64)), builder.zext(word, wide))
        return builder.icmp_unsigned("<", *numbers)

    return numba.boolean(*[numba.types.UniTuple(numba.int64, len(first))] * 2), generate


def prefetch(array: Any, index: Any) -> None:
    """Ask the processor to fetch `array.flat[index]` into its cache. An index out of range does no harm."""


@intrinsic
def _llvm_prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        offset = context.cast(builder, arguments[1], index, numba.int64)
        address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # to read, into every level, as data

    return numba.void(array, index), generate


# Compiled, each of the four is one instruction, or one for each word.
_leading, _trailing, _less, _fetch = cast(Any, (leading_zeros, trailing_zeros, _llvm_is_less, _llvm_prefetch))
overload(is_less, inline="always")(lambda first, second: lambda first, second: _less(first, second))
overload(highest_bit, inline="always")(lambda value: lambda value: 63 - _leading(value))
overload(lowest_bit, inline="always")(lambda value: lambda value: _trailing(value))
overload(prefetch, inline="always")(lambda array, index: lambda array, index: _fetch(array, index))
