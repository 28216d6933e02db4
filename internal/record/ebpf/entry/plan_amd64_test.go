package entry

import (
	"testing"
)

const (
	check        = "cmpl $0x321cba00, 0x100(%rip); je 9f; "
	compareFirst = check + "push %rbp; call *0x100(%rip); pop %rbp; ret; 9: mov $4, %eax; ret"
	inPlace      = "[{7 0} {6 0}]"
)

var cases = []planCase{
	{"compare first", compareFirst, 0, Prefer, "entry 12 depth 0 " + inPlace + ", return probe 12"},
	{"compare first, under seccomp", compareFirst, 0, Forbid, "entry 12 depth 0 " + inPlace + ", ret 20, ret 26"},
	{
		"push first",
		"push %rbp; mov %rsp, %rbp; sub $16, %rsp; " + check + "call *%rax; leave; ret; 9: mov $4, %eax; leave; ret",
		0, Prefer,
		"entry 18 depth 24 " + inPlace + ", ret 23, ret 30",
	},
	{
		"push first, ending in a tail call",
		"push %rbx; sub $16, %rsp; " + check + "9: add $16, %rsp; pop %rbx; jmp *%rax",
		0, Prefer,
		"entry 15 depth 24 " + inPlace + ", return probe 22",
	},
	{
		"tail jump",
		"jmp 1f; .org 32; 1: push %rbp; call *%rax; pop %rbp; ret",
		2, Prefer, "entry 32 depth 0 " + inPlace + ", return probe 32",
	},
	{
		"arguments moved",
		"push %rbx; mov %rdi, %rbx; push %rsi; mov $1, %edi; xor %esi, %esi; call *%rax; pop %rsi; pop %rbx; ret",
		0, Prefer,
		"entry 12 depth 16 [{3 0} {16 0}], ret 16",
	},
	{
		"two ways in", "test %rsi, %rsi; je 1f; .nops 7; jmp *%rax; 1: jmp *%rbx", 0, Prefer,
		"entry 12 depth 0 " + inPlace + ", entry 14 depth 0 " + inPlace + ", return probe 12, return probe 14",
	},
	{"a stub that always fails", "mov $34, %eax; ret", 0, Prefer, ""},
	{"an argument overwritten", "add $15, %rsi; .nops 8; jmp *%rax", 0, Prefer, "its argument 2 is gone"},
	{"an argument cut in half", "mov %esi, %esi; .nops 10; jmp *%rax", 0, Prefer, "its argument 2 is gone"},
	{"an implicit operand", "movsb; .nops 11; jmp *%rax", 0, Prefer, "its argument 1 is gone"},
	{"a call in the first bytes", "push %rax; call *%rax; .nops 9; pop %rcx; ret", 0, Prefer, "its argument 1 is gone"},
	{
		"a loop back that changes one",
		"push %rbx; .nops 11; 1: dec %rsi; jne 1b; pop %rbx; ret",
		0, Prefer, "its argument 2 is gone",
	},
	{
		"an aligned stack",
		"push %rbp; mov %rsp, %rbp; and $-32, %rsp; .nops 4; leave; ret",
		0, Prefer, "its stack pointer can't be followed",
	},
	{"success in the first bytes", "xor %eax, %eax; ret", 0, Prefer, "it can return within"},
	{"a jump through a pointer", "jmp *0x100(%rip)", 0, Prefer, "it jumps through a pointer"},
	{"a jump table", "push %rbx; .nops 11; jmp *%rax", 0, Prefer, "it has a jump that can't be followed"},
	{"no ret, under seccomp", check + "jmp *%rax; 9: mov $4, %eax; ret", 0, Forbid, "it needs a return probe"},
}

func TestLeadEndsAtWhatTheKernelEmulates(t *testing.T) {
	for source, want := range map[string]uint64{
		"push %rbp":                                0,
		"endbr64; push %r12":                       4,
		"test %rdi, %rdi; je 1f; 1: ret":           3,
		"mov %ecx, %r8d; mov %rsi, %rcx; jmp .+99": 6,
		"endbr64":                          0,
		"endbr64; sub $8, %rsp; push %rbx": 0,
		"mov %rdi, %rsp; push %rbx":        0,
		"movl $0, (%rdi); push %rbx":       0,
		"endbr64; push (%rax)":             0,
		"mov %ecx, %r8d; jmp *%rax":        0,
		"mov %ecx, %r8d; call .+99":        0,
	} {
		code := assemble(t, source)
		if got := Lead(hooked(code, uint64(len(code)))); got != want {
			t.Errorf("%s: got %d, want %d", source, got, want)
		}
	}
}
