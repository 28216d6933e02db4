package code

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// fakeTrace keeps the records of each type in order.
type fakeTrace map[reflect.Type][]trace.Record

func (f fakeTrace) Write(record trace.Record) { f.Define(record) }

func (f fakeTrace) Define(record trace.Record) trace.ID {
	kind := reflect.TypeOf(record)
	f[kind] = append(f[kind], record)
	return trace.ID(len(f[kind]))
}

func recordsOf[T trace.Record](f fakeTrace) (records []T) {
	for _, record := range f[reflect.TypeFor[T]()] {
		records = append(records, record.(T))
	}
	return records
}

var self = proc.Task(os.Getpid())

// library compiles a shared library with one function, named work, and returns its contents.
func library(t *testing.T) (path string, contents []byte) {
	t.Helper()
	testenv.Need(t, "gcc")
	path = filepath.Join(t.TempDir(), "libwork.so")
	testenv.Output(t, "sh", "-ec", `echo 'int work(void) { return 1; }' | gcc -g -nostdlib -shared -xc -o "$0" -`, path)
	contents, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return path, contents
}

// callFromWork returns a space with a module at a bias, and a stack whose caller is that module's function.
func callFromWork(t *testing.T, m *Module, bias uint64) (Stack, Space) {
	t.Helper()
	functions, err := m.ELF.Exports("work")
	if err != nil || len(functions) != 1 {
		t.Fatal(functions, err)
	}
	caller := bias + functions[0].Address + 1
	stack := Stack{Callee: Location{Function: "mmap"}, Callers: []uint64{caller}, End: trace.StackWhole}
	return stack, Space{{Start: bias, End: bias + 1<<20, Module: m, Bias: bias}}
}

func TestAStackHasOneIDWhereverItsModuleIsMapped(t *testing.T) {
	path, contents := library(t)
	m := &Module{Path: path, Name: "libwork.so"}
	m.ELF, _ = elffile.New(bytes.NewReader(contents))
	written := fakeTrace{}
	stacks := NewStacks(written)

	here, space := callFromWork(t, m, 1<<30)
	there, otherSpace := callFromWork(t, m, 2<<30)
	cut := here
	cut.End = trace.StackDropped
	ids := []trace.ID{
		stacks.Intern(here, space, self), stacks.Intern(there, otherSpace, self), stacks.Intern(cut, space, self),
	}
	if want := []trace.ID{1, 1, 2}; !slices.Equal(ids, want) {
		t.Errorf("the IDs are %v, want %v", ids, want)
	}

	stacks.WaitForSymbols(0)
	if err := stacks.WriteSymbols(); err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, symbol := range recordsOf[*trace.Symbol](written) {
		names = append(names, symbol.Lines[0].Function)
	}
	modules := recordsOf[*trace.Module](written)
	if len(modules) != 1 || !slices.Equal(names, []string{"mmap", "work"}) {
		t.Errorf("the trace has the modules %+v and the names %q", modules, names)
	}
}

func TestAPanicInTheSymbolizerIsReported(t *testing.T) {
	stacks := NewStacks(fakeTrace{})
	m := &Module{Path: "/broken"}
	ms := &moduleSymbols{}
	sy := stacks.symbolizer
	sy.mu.Lock()
	sy.modules[m] = ms
	sy.enqueue(&ms.names, []symbolRequest{{}}, func([]symbolRequest) { panic("planted bug") })
	sy.mu.Unlock()

	if unfinished := stacks.WaitForSymbols(0); len(unfinished) > 0 {
		t.Errorf("it gave up on %q", unfinished)
	}
	if err := stacks.WriteSymbols(); err == nil || !strings.Contains(err.Error(), "planted bug") {
		t.Errorf("the error is %v", err)
	}
}

// identifyPath opens a module as if a process had mapped the file.
func identifyPath(t *testing.T, modules *Modules, path string) *Module {
	t.Helper()
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	m, err := modules.identify(file, proc.Task(os.Getpid()), proc.Mapping{Path: path, Inode: 7})
	if err != nil || m == nil {
		t.Fatal(m, err)
	}
	return m
}

func TestADeletedModuleIsClosedOnceNothingNeedsIt(t *testing.T) {
	path, _ := library(t)
	modules := NewModules()
	m := identifyPath(t, modules, path)
	if again := identifyPath(t, modules, path); again != m || modules.ByInode(7) != m {
		t.Fatal("one file is two modules")
	}
	expect := func(isOpen bool, inUse map[*Module]bool, isReleased bool) {
		t.Helper()
		modules.CloseIdle(inUse, func(*Module) bool { return isReleased })
		if (m.File != nil) != isOpen || (modules.ByInode(7) != nil) != isOpen {
			t.Fatalf("want it open: %t", isOpen)
		}
	}
	expect(true, nil, true)
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	expect(true, map[*Module]bool{m: true}, true)
	expect(true, nil, false)
	expect(false, nil, true)
}

func TestAFileThatWasRewrittenCanNotBeRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "plugin.so")
	file, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	_, _ = file.WriteString("old code")
	info, _ := file.Stat()
	unchanged := newUnchangedFile(file, info)
	touchAndRead := func() error {
		later := info.ModTime().AddDate(0, 0, 1)
		if err := os.Chtimes(path, later, later); err != nil {
			t.Fatal(err)
		}
		_, err := unchanged.ReadAt(make([]byte, 3), 0)
		return err
	}
	if err := touchAndRead(); err != nil {
		t.Errorf("after a touch: %v", err)
	}
	_, _ = file.WriteAt([]byte("new"), 0)
	if err := touchAndRead(); !errors.Is(err, errRewritten) {
		t.Errorf("after a write: %v", err)
	}
}
