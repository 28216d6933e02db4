package middleware

import (
	"debug/elf"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/test/testenv"
)

func TestVersionsAgreeWithThePackages(t *testing.T) {
	prefix := testenv.Conda(t, "openmpi5")
	for module, name := range map[string]string{"libucp.so.0": "ucx", "libmpi.so.40": "openmpi", "libfabric.so.1": "libfabric1"} {
		records, _ := filepath.Glob(filepath.Join(prefix, "conda-meta", name+"-[0-9]*.json"))
		file, err := elf.Open(filepath.Join(prefix, "lib", module))
		if err != nil || len(records) != 1 {
			t.Fatal(err, records)
		}
		constants, _ := file.Section(".rodata").Data()
		if got, want := Version(module, func() []byte { return constants }), strings.Split(filepath.Base(records[0]), "-")[1]; got != want {
			t.Errorf("%s has version %q, want %s", module, got, want)
		}
		_ = file.Close()
	}
}

func TestWhoseCodeAFrameIs(t *testing.T) {
	for _, c := range []struct{ path, function, want string }{
		{"/home/a/solver", "exchange", ""},
		{"/home/a/fast.cpython-312-x86_64-linux-gnu.so", "f", ""},
		{"/usr/bin/ib_write_bw", "main", ""},
		{"/home/a/solver", "void std::vector<double>::_M_realloc_insert<double>(double&&)", "the system"},
		{"/home/a/solver", "solve(std::vector<double>&)", ""},
		{"/home/a/solver", "solve(int, std::string)", ""},
		{"/env/lib/python3.12/site-packages/cupy/cuda/memory.so", "", "cupy"},
		{"/env/bin/python3.12", "main", "Python"},
		{"/usr/lib/x86_64-linux-gnu/libz.so.1", "", "libz"},
	} {
		var got string
		if library := Of(filepath.Base(c.path), c.path, c.function); library != nil {
			got = library.Name
		}
		if got != c.want {
			t.Errorf("%s in %s is taken for %q, want %q", c.function, c.path, got, c.want)
		}
	}
}
