// The stubs that stand for wrapped functions. hooks.h describes them.
#include "hooks.h"

#define SAVED 56

	.text
	.balign STUB_SIZE
	.globl stubs
	.hidden stubs
	.type stubs, @function
stubs:
	.cfi_startproc
	.set index, 0
	.rept HOOK_COUNT
	// A patcher that is given a stub has to move 12 bytes of it, and UCX knows this instruction.
	.rept 3
	mov $index, %eax
	.endr
	jmp enter
	.balign STUB_SIZE
	.set index, index + 1
	.endr

// Makes a struct arguments.
enter:
	sub $SAVED, %rsp
	.cfi_adjust_cfa_offset SAVED
	mov %rdi, 0(%rsp)
	mov %rsi, 8(%rsp)
	mov %rdx, 16(%rsp)
	mov %rcx, 24(%rsp)
	mov %r8, 32(%rsp)
	mov %r9, 40(%rsp)
	mov %rsp, %rdi
	mov %eax, %esi
	call on_call
	test %rdx, %rdx
	jnz 1f
	.cfi_remember_state
	add $SAVED, %rsp
	.cfi_adjust_cfa_offset -SAVED
	ret

	.cfi_restore_state
1:	mov %rdx, %r11
	mov 0(%rsp), %rdi
	mov 8(%rsp), %rsi
	mov 16(%rsp), %rdx
	mov 24(%rsp), %rcx
	mov 32(%rsp), %r8
	mov 40(%rsp), %r9
	xor %eax, %eax // no function here takes vector registers
	add $SAVED, %rsp
	.cfi_adjust_cfa_offset -SAVED
	jmp *%r11
	.cfi_endproc
	.size stubs, . - stubs

	.section .note.GNU-stack, "", @progbits
