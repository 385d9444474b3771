"""Four bytes in a 32-bit word, the first in the lowest bits."""

import numpy as np

from onepass.formulas.value import Value


def word(*parts: Value) -> Value:
    first, *rest = (part.view(np.uint8).astype(np.int32) for part in parts)
    for place, part in enumerate(rest, 1):
        first |= part << 8 * place
    return first


def add_byte_products(unsigned: Value, signed: Value, total: Value) -> Value:
    if total.emitter.offers("add_byte_products", total):
        return total.apply("add_byte_products", unsigned, signed)
    for shift in range(0, 32, 8):
        total += (unsigned >> shift & 255) * (signed << 24 - shift >> 24)
    return total
