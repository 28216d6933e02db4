package entry

import "testing"

func TestKnownRets(t *testing.T) {
	// The function is the first 32 bytes. Another follows, and ends at 48.
	const slotOfOther, slotOfMemset = 0x100, 0x108
	links := map[uint64]Link{slotOfOther: {Address: 32}, slotOfMemset: {IsMemset: true}}
	const slots = "; .org 0x100; other: .quad 0; memset: .quad 0; unknown: .quad 0"
	for _, c := range []struct{ name, source, want string }{
		{"a ret", "nop; ret", ", ret 1"},
		{"a jump that can't be followed", "je 1f; jmp *%rax; 1: ret", ", ret 4"},
		{"a tail call through the linkage table", "jmp *other(%rip); .org 32; ret", ", ret 32"},
		{"one into another file", "je 1f; jmp *unknown(%rip); 1: ret", ", ret 8"},
		{"one of memset", "nop; jmp 1f; .org 64; 1: jmp *memset(%rip)", ", memset 1"},
		{"a call that does not return", "je 1f; ret; .org 46; 1: call *%rax; ret", ", ret 2"},
		{"vzeroupper", "vzeroupper; ret; ret; ret; ret; ret", ", ret 3"},
	} {
		f := hooked(assemble(t, c.source+slots), 32)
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

func TestOwnRetsLeavesNoneOut(t *testing.T) {
	const aSwitch = "push %rbx; je 1f; jmp *%rax; 1: pop %rbx; ret; "
	for source, isPlanned := range map[string]bool{aSwitch + "jmp 1b": true, aSwitch + "pop %rbx; ret": false} {
		f := hooked(assemble(t, source), 9)
		f.Reserved = nil
		f.Status = false
		f.Exits = OwnRets
		if plan, err := Choose(f, Prefer); (err == nil) != isPlanned {
			t.Errorf("%s: got %s", source, describe(plan, err))
		}
	}
}
