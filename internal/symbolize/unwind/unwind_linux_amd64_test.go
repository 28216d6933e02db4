package unwind

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// snapshot is a line that testdata/snapshots.c prints.
type snapshot struct {
	Name      string
	Registers [RegisterCount]uint64
	Stack     []uint64 // from the stack pointer on
	Code      []mapping
	Libgcc    []Frame
}

type mapping struct {
	Start, End, Offset uint64
	Path               string

	table *Table
	bias  uint64
}

// compile builds a source file with gcc, and returns the result's path.
func compile(t *testing.T, source, flags string) string {
	t.Helper()
	testenv.Need(t, "gcc")
	output := filepath.Join(t.TempDir(), "output")
	testenv.Output(t, "gcc", append(strings.Fields(flags), "-o", output, source)...)
	return output
}

func openELF(t *testing.T, path string) *elffile.File {
	t.Helper()
	contents, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = contents.Close() })
	file, err := elffile.New(contents)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// takeSnapshots runs a build of snapshots.c, and returns them by name.
func takeSnapshots(t *testing.T, program string) map[string]snapshot {
	t.Helper()
	snapshots := map[string]snapshot{}
	for line := range strings.Lines(testenv.Output(t, program)) {
		var s snapshot
		if err := json.Unmarshal([]byte(line), &s); err != nil {
			t.Fatal(err)
		}
		for i := range s.Code {
			m := &s.Code[i]
			file := openELF(t, m.Path)
			m.table = NewTable(file)
			m.bias, _ = file.Bias(m.Start, m.End-m.Start, m.Offset)
		}
		// The two unwinders start at different calls in the same function.
		s.Libgcc[0].PC = s.Registers[PCRegister]
		snapshots[s.Name] = s
	}
	return snapshots
}

func (s snapshot) memory(address uint64) (uint64, bool) {
	i := (address - s.Registers[SPRegister]) / wordSize
	if i >= uint64(len(s.Stack)) {
		return 0, false
	}
	return s.Stack[i], true
}

func (s snapshot) code(address uint64) (*Table, uint64) {
	for _, m := range s.Code {
		if m.Start <= address && address < m.End {
			return m.table, address - m.bias
		}
	}
	return nil, 0
}

// expect unwinds a snapshot, and checks the frames' addresses and why they end.
func (s snapshot) expect(t *testing.T, want []Frame, wantEnd trace.StackEnd) []Frame {
	t.Helper()
	frames, end := (&Thread{Registers: s.Registers, Stack: s.memory}).Unwind(s.code)
	if diff := cmp.Diff(want, frames, cmpopts.IgnoreFields(Frame{}, "Step")); diff != "" || end != wantEnd {
		t.Errorf("%s: the stack ends with %v, want %v\n%s", s.Name, end, wantEnd, diff)
	}
	return frames
}

// expectStepsToLeadToCallers follows the frames' simple steps, as the BPF programs do.
func (s snapshot) expectStepsToLeadToCallers(t *testing.T, frames []Frame) {
	t.Helper()
	word := func(base uint64, offset int32) uint64 {
		value, _ := s.memory(base + uint64(offset))
		return value
	}
	sp := s.Registers[SPRegister]
	bp := s.Registers[fpRegister]
	for i, caller := range frames[1:] {
		step := frames[i].Step
		switch step.Base {
		case FromSP:
			sp += uint64(step.Offset)
		case FromFP:
			sp = bp + uint64(step.Offset)
		case Realigned:
			sp = word(bp, step.Offset)
			bp = word(bp, 0)
		default:
			return
		}
		if step.SavedFP != 0 {
			bp = word(sp, step.SavedFP)
		}
		if pc := word(sp, -wordSize); pc != caller.PC {
			t.Fatalf("%s: step %d, %+v, leads to %#x, want %#x", s.Name, i, step, pc, caller.PC)
		}
	}
}

func TestStacksAgreeWithLibgcc(t *testing.T) {
	// Each snapshot has a frame with this base, by which it is known to have the shape that it is meant to.
	bases := map[string]Base{
		"plain": Outermost, "through libc": FromSP, "thread": Outermost, "alloca": FromFP, "realigned": Realigned,
		"expressions": NotSimple, "register": NotSimple, "signal": NotSimple, "fault": NotSimple,
	}
	for name, flags := range map[string]string{
		"no frame pointers": "-O2 -fomit-frame-pointer",
		"frame pointers":    "-O0 -no-pie",
		"static, no index":  "-O1 -static -Wl,--no-eh-frame-hdr",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			snapshots := takeSnapshots(t, compile(t, "testdata/snapshots.c", flags+" -pthread"))
			for name, base := range bases {
				s := snapshots[name]
				frames := s.expect(t, s.Libgcc, trace.StackWhole)
				s.expectStepsToLeadToCallers(t, frames)
				if !slices.ContainsFunc(frames, func(f Frame) bool { return f.Step.Base == base }) {
					t.Errorf("%s: no frame has base %d: %+v", name, base, frames)
				}
			}
		})
	}
}

func TestCutStacksSayWhy(t *testing.T) {
	program := compile(t, "testdata/snapshots.c", "-O1 -pthread")
	snapshots := takeSnapshots(t, program)
	plain := snapshots["plain"]
	// withReturnAddress changes where the second frame returns to.
	withReturnAddress := func(address uint64) snapshot {
		s := plain
		s.Stack = slices.Clone(plain.Stack)
		s.Stack[slices.Index(s.Stack, plain.Libgcc[2].PC)] = address
		return s
	}

	t.Run("code with no rules", func(t *testing.T) {
		s := snapshots["no rules"]
		s.expect(t, s.Libgcc[:2], trace.StackNoUnwindInfo)
	})
	t.Run("a short copy", func(t *testing.T) {
		s := plain
		s.Stack = s.Stack[:slices.Index(s.Stack, s.Libgcc[2].PC)]
		s.expect(t, s.Libgcc[:2], trace.StackUnreadable)
	})
	t.Run("code in no file", func(t *testing.T) {
		withReturnAddress(64).expect(t, append(plain.Libgcc[:2:2], Frame{PC: 64}), trace.StackUnknownCode)
	})
	t.Run("a return address of 0", func(t *testing.T) {
		frames := withReturnAddress(0).expect(t, plain.Libgcc[:2], trace.StackWhole)
		if step := frames[len(frames)-1].Step; step.Base != NotSimple {
			t.Errorf("the BPF programs would go on with %+v", step)
		}
	})
	t.Run("endless recursion", func(t *testing.T) {
		recursion := func(uint64) (uint64, bool) { return plain.Libgcc[2].PC, true }
		frames, end := (&Thread{Registers: plain.Registers, Stack: recursion}).Unwind(plain.code)
		if len(frames) != MaxFrames || end != trace.StackTooDeep {
			t.Errorf("%d frames end with %v", len(frames), end)
		}
	})
	t.Run("any byte of the tables is damaged", func(t *testing.T) {
		damageEachByte(t, snapshots["realigned"], program)
	})
}

// damageEachByte checks that Unwind returns, and that it notices some of the damage.
func damageEachByte(t *testing.T, s snapshot, program string) {
	contents, _ := os.ReadFile(program)
	own := &s.Code[slices.IndexFunc(s.Code, func(m mapping) bool { return filepath.Base(m.Path) == "output" })]
	file, _ := elffile.New(bytes.NewReader(contents))
	ends := map[trace.StackEnd]int{}
	for _, name := range []string{".eh_frame_hdr", ".eh_frame"} {
		section := file.Section(name)
		for offset := section.Off; offset < section.Off+section.Size; offset++ {
			contents[offset] ^= 0xff
			own.table = NewTable(file)
			_, end := (&Thread{Registers: s.Registers, Stack: s.memory}).Unwind(s.code)
			ends[end]++
			contents[offset] ^= 0xff
		}
	}
	if ends[trace.StackBadUnwindInfo] == 0 || ends[trace.StackNoUnwindInfo] == 0 {
		t.Errorf("the stacks end with %v", ends)
	}
}

// TestHandWrittenRules unwinds one function for each set of directives, on a stack that is all 0x1000.
func TestHandWrittenRules(t *testing.T) {
	const sound, bad = trace.StackUnknownCode, trace.StackBadUnwindInfo
	cases := []struct {
		name, directives string
		want             trace.StackEnd
	}{
		{"sound", "", sound},
		{"outermost", ".cfi_undefined rip", trace.StackWhole},
		{"all_states", ".rept 64; .cfi_remember_state; .endr", sound},
		{"too_many_states", ".rept 65; .cfi_remember_state; .endr", bad},
		{"no_state_to_restore", ".cfi_escape 0x0b", bad},
		{"no_such_register", ".cfi_undefined 256", bad},
		{"unsaved_register", ".cfi_def_cfa rax, 8", bad},
		{"no_progress", ".cfi_def_cfa_offset 0", bad},
		{"long_expression", ".cfi_escape 0x0f, 0x81, 2; .rept 255; .cfi_escape 0x96; .endr; .cfi_escape 0x77, 8", bad},
		{"huge_implicit_value", ".cfi_escape 0x0f, 7, 0x9e, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f", bad},
		{"endless_expression", ".cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff", bad},
	}
	stack := func(uint64) (uint64, bool) { return 0x1000, true }
	var functions strings.Builder
	for _, c := range cases {
		functions.WriteString(".type " + c.name + ", @function\n" + c.name + ": .cfi_startproc\n")
		functions.WriteString(c.directives + "\nret\n.cfi_endproc\n")
	}
	for _, section := range []string{".eh_frame", ".debug_frame"} {
		source := filepath.Join(t.TempDir(), "rules.s")
		if err := os.WriteFile(source, []byte(".cfi_sections "+section+"\n"+functions.String()), 0o644); err != nil {
			t.Fatal(err)
		}
		file := openELF(t, compile(t, source, "-shared -nostdlib -Wl,-Ttext-segment=0x400000"))
		s := snapshot{Code: []mapping{{Start: 0x400000, End: 0x500000, table: NewTable(file)}}}
		for _, c := range cases {
			found, _ := file.Internals(c.name)
			s.Registers[PCRegister] = found[0].Address + 1
			if _, end := (&Thread{Registers: s.Registers, Stack: stack}).Unwind(s.code); end != c.want {
				t.Errorf("%s in %s: the stack ends with %v, want %v", c.name, section, end, c.want)
			}
		}
	}
}
