// The stubs that stand for wrapped functions. hooks.h describes them.
//
// The library does not ask for its branches to be checked, so they need no landing pads. A function that has one
// accepts a jump only through x16 or x17.
#include "hooks.h"

#define SAVED 80

	.text
	.balign STUB_SIZE
	.globl stubs
	.hidden stubs
	.type stubs, %function
stubs:
	.cfi_startproc
	.set index, 0
	.rept HOOK_COUNT
	// A patcher that is given a stub has to move up to 20 bytes of it, and UCX knows this instruction.
	.rept 5
	mov w17, index
	.endr
	b enter
	.balign STUB_SIZE
	.set index, index + 1
	.endr

// Makes a struct arguments.
enter:
	stp x0, x1, [sp, -SAVED]!
	.cfi_adjust_cfa_offset SAVED
	stp x2, x3, [sp, 16]
	stp x4, x5, [sp, 32]
	stp x6, x7, [sp, 48]
	stp x29, x30, [sp, 64]
	.cfi_offset x29, -16
	.cfi_offset x30, -8
	add x29, sp, 64
	mov x0, sp
	mov w1, w17
	bl on_call
	mov x16, x1
	cbz x16, 1f
	ldp x0, x1, [sp]
	ldp x2, x3, [sp, 16]
	ldp x4, x5, [sp, 32]
	ldp x6, x7, [sp, 48]
1:	ldp x29, x30, [sp, 64]
	.cfi_restore x29
	.cfi_restore x30
	add sp, sp, SAVED
	.cfi_adjust_cfa_offset -SAVED
	cbz x16, 2f
	br x16
2:	ret
	.cfi_endproc
	.size stubs, . - stubs

	.section .note.GNU-stack, "", %progbits
