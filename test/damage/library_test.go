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
int ibv_dereg_mr(void *mr) { _Alignas(64) char aligned[64], grown[(long)mr]; return driver(aligned, (long)grown) + 1; }
void *malloc(unsigned long size) { return (void *)(long)ask(0, size); }
`
	libraryVersions = "IBVERBS_1.1 { global: *; };"
)

var libraryBuilds = []string{
	`$CC -g`,
	`$CC -gdwarf-4 -fno-asynchronous-unwind-tables`,
	`$CC -g -gz`,
	`$CC -g; objcopy --compress-debug-sections=zstd lib.so`,
	`$CC -g -Wl,--build-id=none; objcopy --only-keep-debug lib.so lib.debug; strip lib.so; objcopy --add-gnu-debuglink=lib.debug lib.so`,
}

// buildLibraries also returns the folder that has the last one's separate debug file.
func buildLibraries(t testing.TB, builds ...string) (libraries [][]byte, root string) {
	testenv.Need(t, "gcc", "objcopy", "strip")
	root = t.TempDir()
	const compile = "gcc -O2 -shared -fPIC -nostdlib -fno-builtin -o lib.so lib.c -Wl,-z,noseparate-code,-z,norelro,-soname,libc.so.6,--version-script,lib.map"
	for _, build := range builds {
		testenv.Output(t, "sh", "-ec", `cd "$0"; echo "$1" >lib.c; echo "$2" >lib.map; CC=$3; `+build, root, librarySource, libraryVersions, compile)
		libraries = append(libraries, must(os.ReadFile(filepath.Join(root, "lib.so"))))
	}
	return libraries, root
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// codeOf returns addresses all over an undamaged library's code.
func codeOf(library []byte) (addresses []uint64) {
	code := must(elf.NewFile(bytes.NewReader(library))).Section(".text")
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
	return fmt.Sprintf("probes=%v names=%v lines=%v stacks=%v error=%v", r.plans > 0, r.named > 0, r.lined > 0, r.unwound > 0, r.err)
}

// readAsATracer gives a file to everything that reads one. It panics at an answer that breaks a promise.
func readAsATracer(file *elffile.File, root string, addresses []uint64) (r reading) {
	_, _ = file.Soname(), file.BuildID()
	r.errnoSlot, _ = file.ErrnoSlot()
	matches, err := probes.Resolve(file)
	allocator, _ := probes.ResolveAllocator(file)
	r.err = err
	for _, returnProbes := range []entry.ReturnProbes{entry.Prefer, entry.Avoid} {
		for _, plan := range probes.Plans(file, slices.Concat(matches, allocator), returnProbes) {
			if r.err = errors.Join(r.err, plan.Err); plan.Err == nil {
				r.plans++
			}
		}
	}
	names, rules := symbols.Open(file, "/lib.so", []string{root}), unwind.NewTable(file)
	defer names.Close()
	for _, address := range addresses {
		lines := names.Lookup(address)
		if len(lines) > 0 && lines[len(lines)-1].Function != "" {
			r.named++
		}
		if len(lines) > 0 && lines[0].Number > 0 {
			r.lined++
		}
		const stack, caller = 1 << 20, 1 << 30
		registers := [unwind.RegisterCount]uint64{unwind.PCRegister: address, unwind.SPRegister: stack, 6: stack}
		frames, end := unwind.Unwind(registers, func(uint64) (uint64, bool) { return caller, true }, func(pc uint64) (*unwind.Table, uint64) {
			if pc == caller-1 {
				return nil, 0
			}
			return rules, pc
		})
		if len(lines) > trace.MaxLines || len(frames) == 0 || len(frames) > unwind.MaxFrames || end == trace.StackNotTaken {
			panic(fmt.Sprintf("%d lines, and %d frames that end in %v", len(lines), len(frames), end))
		} else if len(frames) > 1 {
			r.unwound++
		}
	}
	return r
}

// withHeader returns a copy of an undamaged library in which a section's header is changed.
func withHeader(library []byte, name string, change func(*elf.Section64)) []byte {
	library = slices.Clone(library)
	i := slices.IndexFunc(must(elf.NewFile(bytes.NewReader(library))).Sections, func(s *elf.Section) bool { return s.Name == name })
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
	if s := must(elf.NewFile(bytes.NewReader(library))).Section(name); s.Flags&elf.SHF_ALLOC != 0 {
		library = slices.Clone(library)
		copy(library[s.Offset:][:s.Size], contents)
		return library
	}
	return append(withHeader(library, name, func(s *elf.Section64) { s.Off, s.Size = uint64(len(library)), uint64(len(contents)) }), contents...)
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
		file, addresses := must(elffile.New(contents)), codeOf(library)
		opened := symbols.Open(file, "/lib.so", nil)
		whole := opened.Lookup(addresses[len(addresses)/2])
		for size := int64(len(library)); size >= 0; size -= 61 {
			if err := contents.Truncate(size); err != nil {
				t.Fatal(err)
			}
			readAsATracer(file, root, addresses[:2])
			opened.Rest()
			if lines := opened.Lookup(addresses[len(addresses)/2]); len(lines) > 0 && lines[0].Number > 0 && !slices.Equal(lines, whole) {
				t.Fatalf("at %d bytes the lines are %v, and were %v", size, lines, whole)
			}
		}
		if _, err := probes.Resolve(file); err == nil {
			t.Error("an empty file seems to have nothing to probe")
		}
	}
}
