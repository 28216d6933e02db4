package entry

import "testing"

const (
	check   = "adrp x8, .; ldr w8, [x8]; mov w9, 0xba00; cmp w8, w9; b.eq 9f; "
	open    = "stp x29, x30, [sp, -32]!; mov x29, sp; "
	shut    = "ldp x29, x30, [sp], 32; "
	failure = "9: mov w0, 4; ret"
	inPlace = "[{0 0} {1 0}]"
	newer   = ".arch armv9-a; "
)

var cases = []planCase{
	{"compare first", check + open + "blr x9; " + shut + "ret; " + failure, 0, Prefer, "entry 20 depth 0 " + inPlace + ", return probe 20"},
	{"compare first, by its rets", check + open + "blr x9; " + shut + "ret; " + failure, 0, Forbid, "entry 20 depth 0 " + inPlace + ", ret 36, ret 44"},
	{"a frame first", open + "nop; nop; nop; blr x9; " + shut + "ret", 0, Prefer, "entry 20 depth 32 " + inPlace + ", ret 28"},
	{
		"a signed return address gets no return probe",
		"paciasp; nop; nop; nop; nop; " + open + "blr x9; " + shut + "autiasp; ret",
		0, Prefer, "entry 20 depth 0 " + inPlace + ", ret 40",
	},
	{
		"but does at a tail call, once it is plain again",
		"paciasp; " + open + "nop; nop; blr x9; " + shut + "autiasp; br x16",
		0, Prefer, "entry 20 depth 32 " + inPlace + ", return probe 32",
	},
	{"and not if it is still signed", "paciasp; nop; nop; nop; nop; br x16", 0, Prefer, "it has a jump that can't be followed"},
	{
		"nor if it is kept in another register",
		"mov x15, x30; nop; nop; nop; nop; nop; mov x30, x15; ret", 0, Prefer, "entry 20 depth 0 " + inPlace + ", ret 28",
	},
	{"a landing pad and a jump", newer + "bti c; b 1f; .org 64; 1: br x16", 8, Prefer, "entry 64 depth 0 " + inPlace + ", return probe 64"},
	{
		"arguments moved",
		"stp x19, x1, [sp, -16]!; mov x19, x0; mov x0, 1; mov x1, xzr; nop; nop; add sp, sp, 16; ret",
		0, Prefer, "entry 20 depth 16 [{19 0} {32 8}], ret 28",
	},
	{
		"an argument's copy overwritten by a vector",
		"str x1, [sp, -16]!; mov x1, xzr; str q0, [sp]; nop; nop; add sp, sp, 16; ret", 0, Prefer, "its argument 2 is gone",
	},
	{"an argument overwritten", "add x1, x1, 15; nop; nop; nop; nop; ret", 0, Prefer, "its argument 2 is gone"},
	{"an argument cut in half", "mov w1, w1; nop; nop; nop; nop; ret", 0, Prefer, "its argument 2 is gone"},
	{"an argument stepped on by a load", "ldr x2, [x0], 8; nop; nop; nop; nop; ret", 0, Prefer, "its argument 1 is gone"},
	{"an instruction that the decoder lacks", newer + "ldaddal x2, x1, [x3]; nop; nop; nop; nop; ret", 0, Prefer, "its argument 2 is gone"},
	{"a call in the first bytes", open + "blr x9; nop; nop; " + shut + "ret", 0, Prefer, "its argument 1 is gone"},
	{"a frame of a size in a register", "mov x12, 5000; sub sp, sp, x12; nop; nop; nop; ret", 0, Prefer, "its stack pointer can't be followed"},
	{"a frame for vectors", newer + "addvl sp, sp, -2; nop; nop; nop; nop; ret", 0, Prefer, "its stack pointer can't be followed"},
	{"a load that the kernel can't probe", "nop; nop; nop; nop; nop; ldr x9, .; br x9", 0, Prefer, "entry 24 depth 0 " + inPlace + ", return probe 24"},
	{"a return that it can't probe", newer + "paciasp; " + open + "nop; nop; blr x9; " + shut + "retaa", 0, Prefer, "it can return within"},
	{"an atomic sequence", "nop; nop; nop; nop; 1: ldaxr w9, [x8]; stlxr w10, w9, [x8]; cbnz w10, 1b; ret", 0, Prefer, "it has an atomic sequence"},
	{"success in the first bytes", "mov w0, 0; ret", 0, Prefer, "it can return within"},
	{"a stub that always fails", "mov w0, 34; ret", 0, Prefer, ""},
	{"a jump through a pointer", "adrp x16, .; ldr x16, [x16]; br x16", 0, Prefer, "it jumps through a pointer"},
}

func TestKnownRets(t *testing.T) {
	// The function is the first 32 bytes. Another follows, and ends at 48.
	const slotOfOther, slotOfMemset = 0x100, 0x108
	links := map[uint64]Link{slotOfOther: {Address: 32}, slotOfMemset: {IsMemset: true}}
	stub := func(slot string) string {
		return "; .org 64; 1: adrp x16, .; ldr x17, [x16, " + slot + "]; add x16, x16, " + slot + "; br x17"
	}
	for _, c := range []struct{ name, source, want string }{
		{"a ret", "nop; ret", ", ret 4"},
		{"a tail call through the linkage table", "b 1f; .org 32; ret" + stub("0x100"), ", ret 32"},
		{"one into another file", "cbz x3, 2f; b 1f; 2: ret" + stub("0x110"), ", ret 8"},
		{"one of memset", "paciasp; " + open + "blr x9; " + shut + "autiasp; b 1f" + stub("0x108"), ", memset 24"},
		{"one straight to memset", "nop; b 1f; .org 64; 1: cbz x2, 2f; strb w1, [x0]; ret; 2: ret", ", memset 4"},
		{"one to another leaf", "nop; b 1f; .org 64; 1: ldr x0, [x0]; ret", ", ret 68"},
		{"a call that does not return", "cbz x3, 1f; ret; .org 44; 1: blr x9; ret", ", ret 4"},
	} {
		f := hooked(assemble(t, c.source), 32)
		f.Reserved = nil
		f.Status = false
		f.Exits = KnownRets
		f.Linked = func(slot uint64) Link { return links[slot] }
		f.EndOf = func(uint64) uint64 { return 48 }
		if got := describe(Choose(f, Prefer)); got != "entry 0 depth 0 "+inPlace+c.want {
			t.Errorf("%s: got %s", c.name, got)
		}
	}
}
