"""The instructions in which the threads of a warp work together."""

from instruction import Instruction, elements, translates
from syntax import Refused


@translates(r"mma\.sync\.aligned\.m16n8k32\.row\.col\.s32\.u8\.u8\.s32")
def multiply_byte_matrices(op: Instruction) -> str:
    d, a, b, c = map(elements, op.take(4))
    if [len(d), len(a), len(b), len(c)] != [4, 4, 2, 4]:
        raise Refused("the fragments have 4, 4, 2 and 4 registers")
    factors = ", ".join(op.source(word, "b32") for word in a + b)
    addends = ", ".join(op.source(word, "b32") for word in c)
    results = " ".join(f"{op.destination(word, 'b32')} = sums[{i}];" for i, word in enumerate(d))
    return f"{{ u32 sums[] = {{{addends}}}; multiply_byte_matrices({op.line}, {{{{{factors}}}}}, sums); {results} }}"
