// A stack of its own for each thread of a block.
#pragma once

#include <cstddef>

#if defined(__x86_64__) && !defined(PORTABLE_FIBERS)

// Saves the registers that a callee must keep, and swaps stacks. swapcontext also makes a system call.
extern "C" void emulator_switch(void **save, void *resume);
asm(R"(
    .pushsection .text
    .hidden emulator_switch
    .globl emulator_switch
emulator_switch:
    push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
    ret
    .popsection
)");

class Fiber {
    void *top;

  public:
    // `start` never returns. The stack's end is a multiple of 16.
    void prepare(char *stack, size_t bytes, void (*start)()) {
        // From the end: the place of start's return address, start itself, and six registers.
        void **frame = (void **)(stack + bytes) - 8;
        frame[6] = (void *)start;
        top = frame;
    }

    void switch_to(Fiber &next) { emulator_switch(&top, next.top); }
};

#else

#include <ucontext.h>

class Fiber {
    ucontext_t context;

  public:
    void prepare(char *stack, size_t bytes, void (*start)()) {
        getcontext(&context);
        context.uc_stack = {};
        context.uc_stack.ss_sp = stack;
        context.uc_stack.ss_size = bytes;
        context.uc_link = nullptr;
        makecontext(&context, start, 0);
    }

    void switch_to(Fiber &next) { swapcontext(&context, &next.context); }
};

#endif
