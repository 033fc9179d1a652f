"""Products of tiles on the tensor cores.

float32 tiles are multiplied as bf16x6: each value is split into three bfloat16 values, which hold
all its 24 bits, and the six largest of the nine products are summed.
"""

import triton
import triton.language as tl

from fastrec.ops._core.torch_compat import tf32_enabled
from fastrec.ops._triton.launcher import INTERPRETED

_INTERPRETED = tl.constexpr(INTERPRETED)  # The interpreter gets bfloat16 arithmetic wrong.


def dot_precision() -> str:
    """Returns the `PRECISION` for float32 tiles, which is TF32 only if torch's own GEMMs use it."""
    if tf32_enabled():
        return "tf32"
    return "ieee" if INTERPRETED else "bf16x6"


@triton.jit
def split_bf16(x):
    """Returns float32 values truncated to bfloat16, and the exact remainder in float32."""
    # Bit operations are used because conversions run at an eighth of their rate.
    bits = x.to(tl.int32, bitcast=True)
    truncated = (bits & -0x10000).to(tl.float32, bitcast=True)
    high = truncated if _INTERPRETED else (bits >> 16).to(tl.int16).to(tl.bfloat16, bitcast=True)
    return high, x - truncated


@triton.jit
def _split_bf16x3(x):
    high, remainder = split_bf16(x)
    mid, remainder = split_bf16(remainder)
    low, _ = split_bf16(remainder)
    return high, mid, low


@triton.jit
def _round_to_tf32(x):
    """Rounds to 11 bits. The tensor cores would cut the other bits off, which biases every sum."""
    bits = (x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000
    return tl.where(x == x, bits.to(tl.float32, bitcast=True), x)


@triton.jit
def dot(a, b, acc, dtype_from, PRECISION: tl.constexpr):
    """Returns `acc + a @ b` in float32. `acc` may be None.

    The operands are first cast to the element type of the pointer `dtype_from`. A loop must not
    carry one `acc` through two products: Triton 3.6 and 3.7 compile that wrongly for Blackwell.
    """
    dtype = dtype_from.dtype.element_ty
    a, b = a.to(dtype), b.to(dtype)
    if dtype != tl.float32:
        result = tl.dot(a, b, acc)
    elif PRECISION == "tf32":
        result = tl.dot(_round_to_tf32(a), _round_to_tf32(b), acc, input_precision="tf32")
    elif PRECISION != "bf16x6":
        result = tl.dot(a, b, acc, input_precision=PRECISION)
    else:
        a_high, a_mid, a_low = _split_bf16x3(a)
        b_high, b_mid, b_low = _split_bf16x3(b)
        correction = tl.dot(a_mid, b_mid, tl.dot(a_low, b_high, tl.dot(a_high, b_low)))
        correction = tl.dot(a_mid, b_high, tl.dot(a_high, b_mid, correction))
        # The remainder of an infinity is NaN. This bound replaces a NaN with a finite number, so
        # the product of the high parts decides the result.
        result = tl.dot(a_high, b_high, tl.where(correction > -3e38, correction, -3e38))
        if acc is not None:
            result += acc  # It is added apart, as the tensor cores round sums towards zero.
    return result
