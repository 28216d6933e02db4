package debuginfo_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mrtrace/mrtrace/internal/symbolize/debuginfo"
	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// library is a lib.so that a test has built.
type library struct {
	path      string
	data      *debuginfo.Data
	functions []elffile.Symbol
}

// build runs a script that makes lib.so. Its arguments are files in fixtures/.
func build(t *testing.T, script string, fixtures ...string) library {
	t.Helper()
	folder := t.TempDir()
	args := []string{"-ec", `cd "$0"; ` + script, folder}
	for _, fixture := range fixtures {
		args = append(args, filepath.Join(testenv.Root(), "fixtures", fixture))
	}
	testenv.Output(t, "sh", args...)

	l := library{path: filepath.Join(folder, "lib.so")}
	contents, err := os.Open(l.path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = contents.Close() })
	file, _ := elffile.New(contents)
	l.data, err = debuginfo.Open(file)
	if err != nil {
		t.Fatal(err)
	}
	_ = file.Symtab().Each(func(s elffile.Symbol) {
		if s.IsFunction() && s.Size > 0 {
			l.functions = append(l.functions, s)
		}
	})
	return l
}

func (l library) lookup(t *testing.T, address uint64) []trace.Line {
	t.Helper()
	lines, err := l.data.Lookup(address, func(name string) string { return name })
	if err != nil || len(lines) == 0 {
		t.Fatalf("%#x has no lines: %v", address, err)
	}
	return lines
}

var discriminator = regexp.MustCompile(` \(discriminator \d+\)`)

// addr2line returns the words that it prints, with files named without their folders.
func (l library) addr2line(t *testing.T, options string, addresses []uint64) []string {
	t.Helper()
	args := []string{options, "--basenames", "-e", l.path}
	for _, address := range addresses {
		args = append(args, fmt.Sprintf("%#x", address))
	}
	return strings.Fields(discriminator.ReplaceAllString(testenv.Output(t, "addr2line", args...), ""))
}

func position(line trace.Line) string {
	return fmt.Sprintf("%s:%d", filepath.Base(line.File), line.Number)
}

func TestTemplatesThatTwoUnitsShare(t *testing.T) {
	if testing.Short() {
		testenv.Skip(t, "compiling C++ is not short")
	}
	testenv.Need(t, "g++", "addr2line")
	l := build(t, `cp "$1" first.cpp
		printf '#include <vector>\nlong count(std::vector<double> &v) { return v.size(); }\n' >second.cpp
		g++ -gdwarf-4 -O0 -shared -fPIC -o lib.so first.cpp second.cpp`, "workloads/containers.cpp")
	var addresses []uint64
	var got []string
	for _, function := range l.functions {
		middle := function.Address + function.Size/2
		addresses = append(addresses, middle)
		got = append(got, position(l.lookup(t, middle)[0]))
	}
	if diff := cmp.Diff(l.addr2line(t, "-s", addresses), got); diff != "" || len(got) < 50 {
		t.Errorf("of %d functions:\n%s", len(got), diff)
	}
}

func TestEveryAddressAgreesWithAddr2line(t *testing.T) {
	testenv.Need(t, "addr2line", "objcopy")
	for _, c := range []struct {
		compiler, afterwards string
		isShort              bool
	}{
		{"gcc -gdwarf-2", ":", false},
		{"gcc -gdwarf-4 -gz", ":", true},
		{"gcc -gdwarf-5 -ffunction-sections -Wl,--gc-sections -fvisibility=protected", ":", true},
		{"gcc -gdwarf-4 -gdwarf64", "objcopy -R .debug_aranges lib.so", false},
		{"gcc -gdwarf-4 -flto", ":", false},
		{"clang-14 -gdwarf-5 -ffunction-sections", ":", false},
	} {
		t.Run(c.compiler, func(t *testing.T) {
			if testing.Short() && !c.isShort {
				testenv.Skip(t, "two builds are enough for -short")
			}
			t.Parallel()
			testenv.Need(t, strings.Fields(c.compiler)[0])
			script := c.compiler + ` -w -O2 -shared -fPIC -o lib.so "$@"; ` + c.afterwards
			compareEveryAddress(t, build(t, script, "simcuda/blocks.c", "simcuda/vmm.c"))
		})
	}
}

func compareEveryAddress(t *testing.T, l library) {
	var addresses []uint64
	var got []string
	inlined := 0
	for _, function := range l.functions {
		for address := function.Address; address < function.Address+function.Size; address++ {
			lines := l.lookup(t, address)
			if lines[0].Number == 0 { // which stands for no line
				continue
			}
			addresses = append(addresses, address)
			inlined += len(lines) - 1
			for _, line := range lines {
				got = append(got, line.Function, position(line))
			}
		}
	}
	want := l.addr2line(t, "-fi", addresses)
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("after %q: got %s, want %s", got[max(i-3, 0):i], got[i], want[i])
		}
	}
	if len(got) != len(want) || inlined < 10 {
		t.Errorf("got %d words with %d inlined calls, want %d", len(got), inlined, len(want))
	}
}
