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

var discriminator = regexp.MustCompile(` \(discriminator \d+\)`)

func open(t *testing.T, path string) (*elffile.File, *debuginfo.Data) {
	contents, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = contents.Close() })
	file, _ := elffile.New(contents)
	data, err := debuginfo.Open(file)
	if err != nil {
		t.Fatal(err)
	}
	return file, data
}

func TestTemplatesThatTwoUnitsShare(t *testing.T) {
	testenv.Need(t, "g++", "addr2line")
	folder := t.TempDir()
	testenv.Output(t, "sh", "-ec", `cd "$0"; cp "$1" first.cpp
		printf '#include <vector>\nlong count(std::vector<double> &v) { return v.size(); }\n' >second.cpp
		g++ -gdwarf-4 -O0 -shared -fPIC -o lib.so first.cpp second.cpp`, folder, filepath.Join(testenv.Root(), "fixtures", "workloads", "containers.cpp"))
	path := filepath.Join(folder, "lib.so")
	file, data := open(t, path)
	args, got := []string{"-se", path}, []string{}
	_ = file.AllSymbols().Each(func(s elffile.Symbol) {
		if s.IsFunction() && s.Size > 0 {
			lines, _ := data.Lookup(s.Address+s.Size/2, func(name string) string { return name })
			line := append(lines, trace.Line{})[0]
			args, got = append(args, fmt.Sprintf("%#x", s.Address+s.Size/2)), append(got, fmt.Sprintf("%s:%d", filepath.Base(line.File), line.Number))
		}
	})
	want := strings.Fields(discriminator.ReplaceAllString(testenv.Output(t, "addr2line", args...), ""))
	if diff := cmp.Diff(want, got); diff != "" || len(got) < 50 {
		t.Errorf("of %d functions:\n%s", len(got), diff)
	}
}

func TestEveryAddressAgreesWithAddr2line(t *testing.T) {
	testenv.Need(t, "addr2line", "objcopy")
	folder := filepath.Join(testenv.Root(), "fixtures", "simcuda")
	sources := []string{filepath.Join(folder, "blocks.c"), filepath.Join(folder, "vmm.c")}
	for _, c := range []struct{ compiler, afterwards string }{
		{"gcc -gdwarf-2", ":"},
		{"gcc -gdwarf-4 -gz", ":"},
		{"gcc -gdwarf-5 -ffunction-sections -Wl,--gc-sections -fvisibility=protected", ":"},
		{"gcc -gdwarf-4 -gdwarf64", "objcopy -R .debug_aranges lib.so"},
		{"gcc -gdwarf-4 -flto", ":"},
		{"clang-14 -gdwarf-5 -ffunction-sections", ":"},
	} {
		t.Run(c.compiler, func(t *testing.T) {
			testenv.Need(t, strings.Fields(c.compiler)[0])
			folder := t.TempDir()
			path := filepath.Join(folder, "lib.so")
			testenv.Output(t, "sh", append([]string{"-ec", `cd "$0"; ` + c.compiler + ` -w -O2 -shared -fPIC -o lib.so "$@"; ` + c.afterwards, folder}, sources...)...)
			file, data := open(t, path)
			args, got, inlined := []string{"-fi", "-e", path}, []string{}, 0
			_ = file.AllSymbols().Each(func(s elffile.Symbol) {
				for address := s.Address; s.IsFunction() && address < s.Address+s.Size; address++ {
					lines, err := data.Lookup(address, func(name string) string { return name })
					if err != nil || len(lines) == 0 {
						t.Fatalf("%#x has no lines: %v", address, err)
					} else if lines[0].Number == 0 { // which stands for no line
						continue
					}
					args, inlined = append(args, fmt.Sprintf("%#x", address)), inlined+len(lines)-1
					for _, line := range lines {
						got = append(got, line.Function, fmt.Sprintf("%s:%d", filepath.Base(line.File), line.Number))
					}
				}
			})
			want := strings.Fields(discriminator.ReplaceAllString(testenv.Output(t, "addr2line", args...), ""))
			for i := range min(len(got), len(want)) {
				if got[i] != filepath.Base(want[i]) {
					t.Fatalf("after %q: got %s, want %s", got[max(i-3, 0):i], got[i], want[i])
				}
			}
			if len(got) != len(want) || inlined < 10 {
				t.Errorf("got %d words with %d inlined calls, want %d", len(got), inlined, len(want))
			}
		})
	}
}
