"""Translates PTX into C++ for the stand-in driver: one function for each kernel, and one line for each instruction.

Usage: translate.py PTX > C++
"""

import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The unused ones add their instructions to the table.
import accesses  # noqa: F401
import bits  # noqa: F401
import control  # noqa: F401
import doubles  # noqa: F401
import integers  # noqa: F401
import warps  # noqa: F401
from instruction import Instruction, look_up
from scope import Frame, Scope
from syntax import Block, Kernel, Label, Module, Parser, Refused, Statement, Variable

MAX_SHARED_BYTES = 48 << 10
# The last two only guide the assembler.
DIRECTIVES = {"maxntid", "reqnctapercluster", "explicitcluster", "minnctapersm", "maxnreg"}
INSTRUCTION = re.compile(r"(?:@(!?\s*[\w$%]+)\s+)?([\w.:]+)\s*(.*)", re.DOTALL)


def translate_statement(scope: Scope, statement: Statement) -> str:
    if statement.text[0] == ".":
        if not statement.text.startswith(".pragma"):
            scope.declare(statement.text)
        return ""
    parts = INSTRUCTION.fullmatch(statement.text)
    if not parts:
        raise Refused("this is no instruction")
    guard, opcode, operands = parts.groups()
    translation, groups = look_up(opcode)
    op = Instruction(scope, statement.line, operands)
    code = translation(op, *groups)
    return f"if ({op.source(guard, 'pred')}) {{ {code} }}" if guard else code


def translate_block(block: Block, outer: Scope, lines: list[str]) -> None:
    scope = Scope(outer.frame, block, outer)
    for item in block.items:
        if isinstance(item, Block):
            translate_block(item, scope, lines)
        elif isinstance(item, Label):
            lines.append(f"{scope.label(item.name)}:;")
        else:
            try:
                lines.append(translate_statement(scope, item))
            except Refused as refusal:
                raise Refused(f"line {item.line}, `{' '.join(item.text.split())}`: {refusal}") from None


def has_wait(block: Block) -> bool:
    own = any(isinstance(item, Statement) and item.text.endswith("griddepcontrol.wait") for item in block.items)
    return own or any(isinstance(item, Block) and has_wait(item) for item in block.items)


def cluster_size_of(kernel: Kernel) -> int:
    """0 for a kernel that names none."""
    size, *others = kernel.directives.get("reqnctapercluster", [0])
    if math.prod(others) != 1 or ("explicitcluster" in kernel.directives and size == 0):
        raise Refused("only clusters of one dimension and a fixed size are emulated")
    return size


def translate_kernel(kernel: Kernel, module: Module, statics: dict[str, Variable]) -> Iterator[str]:
    if unknown := sorted(kernel.directives.keys() - DIRECTIVES):
        raise Refused(f"the directive .{unknown[0]} is not emulated")
    cluster_size = cluster_size_of(kernel)
    frame = Frame(has_wait(kernel.body))
    scope = Scope(frame, Block(), None)
    scope.variables = {variable.name: variable for variable in module.variables + kernel.parameters}
    frame.addresses = {id(parameter): f"(u64)parameters[{i}]" for i, parameter in enumerate(kernel.parameters)}
    body: list[str] = []
    translate_block(kernel.body, scope, body)
    shared_bytes = frame.sizes["shared"]
    if shared_bytes > MAX_SHARED_BYTES:
        raise Refused(f"it has {shared_bytes} bytes of shared memory, which is more than 48 KiB")
    statics |= frame.statics

    name = kernel.name
    # Only the symbol has the kernel's own name, which therefore hides nothing of the headers.
    yield f'__attribute__((visibility("protected"))) void kernel_{name}(void *const *) asm("{name}");'
    yield f"void kernel_{name}(void *const *parameters) {{"
    yield f"constexpr u32 CLUSTER_SIZE = {cluster_size or 1}, LOCAL_BYTES = {frame.sizes['local']};"
    yield "alignas(256) char local[LOCAL_BYTES];" if frame.sizes["local"] else "char *local;"
    yield "char *bytes; bool carry; u64 sink; u64 wide32; u128 wide64;"
    yield from (f"{'bool' if width == 1 else f'u{width}'} {register};" for register, width in frame.registers.items())
    yield from filter(None, body)
    yield "}"
    sizes = "".join(f"{parameter.size}, " for parameter in kernel.parameters)
    bound = math.prod(kernel.directives.get("maxntid", [0]))
    yield f"static const unsigned sizes_{name}[] = {{{sizes}0}};"
    yield f'extern "C" __attribute__((visibility("default"))) const emulator::Entry emulator_entry_{name} = {{'
    yield f"{bound}, {cluster_size}, sizes_{name}, kernel_{name}, shared, shared + {shared_bytes}, {shared_bytes}}};"


def translate(text: str) -> str:
    module = Parser(text).module()
    statics: dict[str, Variable] = {}
    kernels: list[str] = []
    for kernel in module.kernels:
        try:
            kernels += translate_kernel(kernel, module, statics)
        except Refused as refusal:
            raise Refused(f"{kernel.name}, {refusal}") from None
    head = ['#include "arithmetic.h"', '#include "memory.h"', '#include "warps.h"', "using namespace emulator::ptx;"]
    # Each kernel lays out its own shared variables in these bytes.
    head.append(f"alignas(1024) static char shared[{MAX_SHARED_BYTES}];")
    for name, variable in statics.items():
        initial = ", ".join(map(str, variable.initial))
        head.append(f"alignas({variable.alignment}) static u8 {name}[{variable.size}] = {{{initial}}};")
    return "\n".join(head + kernels)


if __name__ == "__main__":
    try:
        print(translate(Path(sys.argv[1]).read_text()))
    except Refused as refusal:
        sys.exit(f"emulator: {sys.argv[1]}: {refusal}")
