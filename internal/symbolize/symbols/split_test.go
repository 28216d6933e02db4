package symbols

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// allLines builds a library in a folder, and looks up each of its addresses.
func allLines(t *testing.T, folder, compiler, afterwards string) (lines [][]trace.Line) {
	sources := filepath.Join(testenv.Root(), "fixtures", "simcuda")
	script := `cd "$0"; ` + compiler + ` -w -O2 -fPIC -c "$1/blocks.c" "$1/vmm.c"; gcc -shared -o lib.so *.o; ` + afterwards
	testenv.Output(t, "sh", "-ec", script, folder, sources)
	path := filepath.Join(folder, "lib.so")
	file := openELF("", path)
	defer file.close()
	table := Open(file.File, path, []string{string(os.PathSeparator)})
	defer table.Close()
	_ = file.Symtab().Each(func(s elffile.Symbol) {
		for i := uint64(0); s.IsFunction() && i < s.Size; i++ {
			lines = append(lines, table.Lookup(s.Address+i))
		}
	})
	return lines
}

func TestSplitDWARFGivesTheLinesOfWhole(t *testing.T) {
	const pack = "llvm-dwp-14 -o lib.so.dwp *.dwo; rm *.dwo"
	for _, c := range []struct {
		compiler, afterwards string
		isFound              bool
	}{
		{"gcc -gdwarf-4", ":", true},
		{"gcc -gdwarf-5", ":", true},
		{"clang-14 -gdwarf-5", ":", true},
		{"gcc -gdwarf-4", "dwp -o lib.so.dwp *.dwo; rm *.dwo", true},
		{"clang-14 -gdwarf-5", pack, true},
		{"gcc -gdwarf-5", "mv vmm.dwo other; mv blocks.dwo vmm.dwo; mv other blocks.dwo", false},
	} {
		t.Run(c.compiler+" "+c.afterwards, func(t *testing.T) {
			t.Parallel()
			testenv.Need(t, strings.Fields(c.compiler)[0], "dwp", "llvm-dwp-14")
			want := allLines(t, t.TempDir(), c.compiler, ":")
			got := allLines(t, t.TempDir(), c.compiler+" -gsplit-dwarf", c.afterwards)
			hasInlined := func(lines []trace.Line) bool { return len(lines) > 1 }
			if !slices.ContainsFunc(want, hasInlined) || slices.ContainsFunc(got, hasInlined) != c.isFound {
				t.Fatalf("whether calls are inlined is not %t", c.isFound)
			}
			for i := range want {
				if c.isFound && !slices.Equal(got[i], want[i]) {
					t.Fatalf("address %d has %v, want %v", i, got[i], want[i])
				}
			}
		})
	}
}
