package damage

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/symbolize/symbols"
	"github.com/mrtrace/mrtrace/internal/symbolize/unwind"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// The library has probed functions, versions, inlined calls, cold code, a realigned frame and glibc's errno.
const (
	librarySource = `
__thread int errno __attribute__((tls_model("initial-exec")));
extern int (*driver)(void *, long);
__attribute__((cold, noinline)) static int fail(int code) { return errno = code; }
static inline int ask(void *p, long n) { return n ? driver(p, n) + driver(p, 1) : fail(22) + driver(0, 0); }
int cuMemAlloc_v2(void *p, long n) { return ask(p, n) ?: driver(p, 2); }
int ibv_dereg_mr(void *mr) {
	_Alignas(64) char aligned[64], grown[(long)mr];
	return driver(aligned, (long)grown) + 1;
}
void *malloc(unsigned long size) { return (void *)(long)ask(0, size); }
`
	libraryVersions = "IBVERBS_1.1 { global: *; };"
)

var libraryBuilds = []string{
	`$CC -g`,
	`$CC -gdwarf-4 -fno-asynchronous-unwind-tables`,
	`$CC -g -gz`,
	`$CC -g; objcopy --compress-debug-sections=zstd lib.so`,
	`$CC -g -Wl,--build-id=none; objcopy --only-keep-debug lib.so lib.debug
	strip lib.so; objcopy --add-gnu-debuglink=lib.debug lib.so`,
}

const compileLibrary = "gcc -O2 -shared -fPIC -nostdlib -fno-builtin -o lib.so lib.c " +
	"-Wl,-z,noseparate-code,-z,norelro,-soname,libc.so.6,--version-script,lib.map"

// buildLibraries runs shell commands in which $CC compiles the library.
// It also returns the folder that has the last one's separate debug file.
func buildLibraries(t testing.TB, builds ...string) (libraries [][]byte, root string) {
	if testing.Short() {
		testenv.Skip(t, "it runs the C compiler many times")
	}
	testenv.Need(t, "gcc", "objcopy", "strip")
	root = t.TempDir()
	const prelude = `cd "$0"; echo "$1" >lib.c; echo "$2" >lib.map; CC=$3; `
	for _, build := range builds {
		testenv.Output(t, "sh", "-ec", prelude+build, root, librarySource, libraryVersions, compileLibrary)
		libraries = append(libraries, must(os.ReadFile(filepath.Join(root, "lib.so"))))
	}
	return libraries, root
}

// parsed is for an undamaged library.
func parsed(library []byte) *elf.File { return must(elf.NewFile(bytes.NewReader(library))) }

// codeOf returns addresses all over an undamaged library's code.
func codeOf(library []byte) (addresses []uint64) {
	code := parsed(library).Section(".text")
	for offset := uint64(1); offset < code.Size; offset += 1 + code.Size/24 {
		addresses = append(addresses, code.Addr+offset)
	}
	return addresses
}

// reading is what a tracer gets out of a file.
type reading struct {
	plans, named, lined, unwound int
	errnoSlot                    uint64
	err                          error
}

func (r reading) String() string {
	return fmt.Sprintf("probes=%v names=%v lines=%v stacks=%v error=%v",
		r.plans > 0, r.named > 0, r.lined > 0, r.unwound > 0, r.err)
}

// readAsATracer gives a file to everything that reads one. It panics at an answer that breaks a promise.
func readAsATracer(file *elffile.File, root string, addresses []uint64) (r reading) {
	_ = file.Soname()
	_ = file.BuildID()
	r.errnoSlot, _ = file.ErrnoSlot()
	r.planProbes(file)
	names := symbols.Open(file, "/lib.so", []string{root})
	defer names.Close()
	rules := unwind.NewTable(file)
	for _, address := range addresses {
		r.countLines(names.Lookup(address))
		r.unwindFrom(address, rules)
	}
	return r
}

func (r *reading) planProbes(file *elffile.File) {
	matches, err := probes.Resolve(file)
	r.err = err
	allocator, _ := probes.ResolveAllocator(file)
	for _, returnProbes := range []entry.ReturnProbes{entry.Prefer, entry.Avoid} {
		for _, plan := range probes.Plans(file, slices.Concat(matches, allocator), returnProbes) {
			r.err = errors.Join(r.err, plan.Err)
			if plan.Err == nil {
				r.plans++
			}
		}
	}
}

func (r *reading) countLines(lines []trace.Line) {
	if len(lines) > trace.MaxLines {
		panic(fmt.Sprintf("%d lines", len(lines)))
	}
	if len(lines) == 0 {
		return
	}
	if lines[len(lines)-1].Function != "" {
		r.named++
	}
	if lines[0].Number > 0 {
		r.lined++
	}
}

// unwindFrom walks a stack in which every word is the address of a caller that is in no file.
func (r *reading) unwindFrom(address uint64, rules *unwind.Table) {
	const (
		stack        = 1 << 20
		caller       = 1 << 30
		framePointer = 6 // DWARF's number for rbp
	)
	registers := [unwind.RegisterCount]uint64{unwind.PCRegister: address, unwind.SPRegister: stack, framePointer: stack}
	readWord := func(uint64) (uint64, bool) { return caller, true }
	rulesAt := func(pc uint64) (*unwind.Table, uint64) {
		if pc == caller-1 {
			return nil, 0
		}
		return rules, pc
	}
	frames, end := (&unwind.Thread{Registers: registers, Stack: readWord}).Unwind(rulesAt)
	if len(frames) == 0 || len(frames) > unwind.MaxFrames || end == trace.StackNotTaken {
		panic(fmt.Sprintf("%d frames that end in %v", len(frames), end))
	}
	if len(frames) > 1 {
		r.unwound++
	}
}

// withHeader returns a copy of an undamaged library in which a section's header is changed.
func withHeader(library []byte, name string, change func(*elf.Section64)) []byte {
	library = slices.Clone(library)
	i := slices.IndexFunc(parsed(library).Sections, func(s *elf.Section) bool { return s.Name == name })
	var start elf.Header64
	var header elf.Section64
	must(binary.Decode(library, binary.LittleEndian, &start))
	at := library[int(start.Shoff)+i*binary.Size(header):]
	must(binary.Decode(at, binary.LittleEndian, &header))
	change(&header)
	must(binary.Encode(at, binary.LittleEndian, header))
	return library
}

// withSection replaces a section's bytes. One that is loaded keeps its place and size.
func withSection(library []byte, name string, contents []byte) []byte {
	if s := parsed(library).Section(name); s.Flags&elf.SHF_ALLOC != 0 {
		library = slices.Clone(library)
		copy(library[s.Offset:][:s.Size], contents)
		return library
	}
	return append(withSectionAtEnd(library, name, uint64(len(contents))), contents...)
}

// withSectionAtEnd has a section's header say that its bytes follow the library's.
func withSectionAtEnd(library []byte, name string, size uint64) []byte {
	return withHeader(library, name, func(s *elf.Section64) {
		s.Off = uint64(len(library))
		s.Size = size
	})
}

func TestTheUndamagedLibrariesGiveEverything(t *testing.T) {
	libraries, root := buildLibraries(t, libraryBuilds...)
	for i, library := range libraries {
		r := readAsATracer(must(elffile.New(bytes.NewReader(library))), root, codeOf(library))
		if r.String() != "probes=true names=true lines=true stacks=true error=<nil>" || r.errnoSlot == 0 {
			t.Errorf("%s: %v, and errno at %#x", libraryBuilds[i], r, r.errnoSlot)
		}
	}
}

func TestALibraryIsCutAfterItWasOpened(t *testing.T) {
	libraries, root := buildLibraries(t, libraryBuilds[0], libraryBuilds[2])
	for _, library := range libraries {
		contents := must(os.Create(filepath.Join(t.TempDir(), "lib.so")))
		defer contents.Close()
		must(contents.Write(library))
		file := must(elffile.New(contents))
		addresses := codeOf(library)
		middle := addresses[len(addresses)/2]
		opened := symbols.Open(file, "/lib.so", nil)
		whole := opened.Lookup(middle)
		for size := int64(len(library)); size >= 0; size -= 61 {
			if err := contents.Truncate(size); err != nil {
				t.Fatal(err)
			}
			readAsATracer(file, root, addresses[:2])
			opened.DropCaches()
			lines := opened.Lookup(middle)
			if len(lines) > 0 && lines[0].Number > 0 && !slices.Equal(lines, whole) {
				t.Fatalf("at %d bytes the lines are %v, and were %v", size, lines, whole)
			}
		}
		if _, err := probes.Resolve(file); err == nil {
			t.Error("an empty file seems to have nothing to probe")
		}
	}
}
