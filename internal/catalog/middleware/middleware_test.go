package middleware

import (
	"debug/elf"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

func TestVersionsAgreeWithThePackages(t *testing.T) {
	if testing.Short() {
		testenv.Skip(t, "it needs packages from conda-forge")
	}
	prefix := testenv.Conda(t, "openmpi5")
	packages := map[string]string{"libucp.so.0": "ucx", "libmpi.so.40": "openmpi", "libfabric.so.1": "libfabric1"}
	for module, name := range packages {
		records, _ := filepath.Glob(filepath.Join(prefix, "conda-meta", name+"-[0-9]*.json"))
		file, err := elf.Open(filepath.Join(prefix, "lib", module))
		if err != nil || len(records) != 1 {
			t.Fatal(err, records)
		}
		constants, _ := file.Section(".rodata").Data()
		want := strings.Split(filepath.Base(records[0]), "-")[1]
		if got := Version(module, func() []byte { return constants }); got != want {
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

func TestVersionInConstants(t *testing.T) {
	for _, c := range []struct{ module, constants, want string }{
		{"libucp.so.0", "IB 1.2\x001.16.0\x00", "1.16.0"},
		{"libfabric.so.1", "1.22.0amzn4.0\x00", "1.22.0"},
		{"libnccl.so.2", "NCCL version 2.21.5+cuda12.4\x00", "2.21.5"},
		{"libucs.so.0", "1.16.0\x00", ""},
		{"libz.so.1", "1.2.13\x00", ""},
	} {
		if got := Version(c.module, func() []byte { return []byte(c.constants) }); got != c.want {
			t.Errorf("%s has version %q, want %q", c.module, got, c.want)
		}
	}
}

func TestSettingsOfAVersion(t *testing.T) {
	store := Store{settings: []Setting{
		{Name: "NEW", from: "1.16"},
		{Name: "OLD", from: "1.9", before: "1.16"},
		{Name: "ALWAYS"},
	}}
	for version, want := range map[string][]string{
		"":       {"NEW", "ALWAYS"},
		"1.16.0": {"NEW", "ALWAYS"},
		"1.15.9": {"OLD", "ALWAYS"},
		"1.8.1":  {"ALWAYS"},
	} {
		var got []string
		for _, setting := range store.Settings(version) {
			got = append(got, setting.Name)
		}
		if !slices.Equal(got, want) {
			t.Errorf("version %q has %q, want %q", version, got, want)
		}
	}
}

func TestAPoolIsToldFromACacheByTheStack(t *testing.T) {
	ucx := Of("libucp.so.0", "", "")
	pool := ucx.StoreOf(trace.KindMR, []string{"uct_ib_reg_mr", "ucs_mpool_grow", "main"})
	cache := ucx.StoreOf(trace.KindMR, []string{"uct_ib_reg_mr", "main"})
	if !pool.GrowsIn("ucs_mpool_grow") || pool.GrowsIn("main") || pool.Lazy || !cache.Lazy {
		t.Errorf("the pool is %+v, and the cache %+v", pool, cache)
	}
	if store := ucx.StoreOf(trace.KindHost, []string{"main"}); store != nil {
		t.Errorf("host memory outside a pool is in %+v", store)
	}
}
