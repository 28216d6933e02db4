package code

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// stuckFile has debug data that seems large, and can't be read until it is let go.
type stuckFile struct {
	*bytes.Reader
	stuckAt int64
	letGo   chan struct{}
}

func (f *stuckFile) ReadAt(into []byte, offset int64) (int, error) {
	if offset == f.stuckAt {
		<-f.letGo
	}
	return f.Reader.ReadAt(into, offset)
}

func TestSlowDebugDataKeepsNoNameBack(t *testing.T) {
	testenv.Need(t, "gcc")
	path := filepath.Join(t.TempDir(), "lib.so")
	const source = "int first(void) { return 1; } int second(void) { return 2; }"
	testenv.Output(t, "sh", "-ec", `echo "$1" | gcc -g -shared -xc -o "$0" -`, path, source)
	contents, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	stuck := &stuckFile{Reader: bytes.NewReader(contents), stuckAt: -1, letGo: make(chan struct{})}
	slow := &Module{Path: "/slow"}
	quick := &Module{Path: "/quick"}
	slow.ELF, _ = elffile.New(stuck)
	quick.ELF, _ = elffile.New(stuck.Reader)
	debugInfo := slow.ELF.Section(".debug_info")
	stuck.stuckAt = int64(debugInfo.Off)
	debugInfo.Size = largeDebugData
	functions, _ := quick.ELF.Exports("first", "second")

	sy := newSymbolizer()
	await := func(location trace.ID, function elffile.Function, line uint32) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			sy.mu.Lock()
			lines := sy.results[location]
			sy.mu.Unlock()
			if len(lines) == 1 && lines[0].Function == function.Name && lines[0].Number == line {
				return
			}
		}
		t.Fatalf("location %d never got %s with line %d", location, function.Name, line)
	}
	sy.request(1, slow, functions[0].Address, t.TempDir())
	await(1, functions[0], 0)
	sy.request(2, slow, functions[1].Address, t.TempDir())
	sy.request(3, quick, functions[0].Address, t.TempDir())
	await(2, functions[1], 0)
	await(3, functions[0], 1)
	unread := strings.Join(sy.wait(0), " ")
	if unread != slow.Path || sy.release(slow) || !sy.release(quick) {
		t.Errorf("the wait ended with %q unread", unread)
	}

	close(stuck.letGo)
	await(1, functions[0], 1)
	await(2, functions[1], 1)
}

func TestLinesOfLargeDebugDataAreReadOnlyOnceTheyAreWanted(t *testing.T) {
	path, contents := library(t)
	for _, size := range []uint64{costlyDebugData, largeDebugData} {
		isLarge := size == largeDebugData
		m := &Module{Path: path, Name: "libwork.so"}
		m.ELF, _ = elffile.New(bytes.NewReader(contents))
		m.ELF.Section(".debug_info").Size = size
		written := fakeTrace{}
		stacks := NewStacks(written)
		latestLine := func() trace.Line {
			stacks.WaitForSymbols(time.Minute)
			if err := stacks.WriteSymbols(); err != nil {
				t.Fatal(err)
			}
			symbols := recordsOf[*trace.Symbol](written)
			return symbols[len(symbols)-1].Lines[0]
		}
		stack, space := callFromWork(t, m, 1<<30)
		stack.MayWait = true
		stacks.Intern(stack, space, self)
		if line := latestLine(); line.Function != "work" || (line.Number == 0) != isLarge {
			t.Errorf("with large data %t, the frame is first %+v", isLarge, line)
		}
		stack.MayWait = false
		stacks.Intern(stack, space, self)
		if line := latestLine(); line.Number != 1 {
			t.Errorf("with large data %t, the frame is then %+v", isLarge, line)
		}
	}
}
