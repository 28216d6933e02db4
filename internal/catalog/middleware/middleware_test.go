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
	native := func(path, function string) Code {
		return Code{Module: filepath.Base(path), ModulePath: path, Function: function}
	}
	script := func(file string) Code { return Code{Module: "python3.12", File: file, IsPython: true} }
	for code, want := range map[Code]string{
		native("/home/a/solver", "exchange"):                           "",
		native("/home/a/fast.cpython-312-x86_64-linux-gnu.so", "f"):    "",
		native("/usr/bin/ib_write_bw", "main"):                         "",
		native("/usr/workspace/a/libsolver.so", "f"):                   "",
		native("/home/a/solver", "solve(std::vector<double>&)"):        "",
		native("/home/a/solver", "solve(int, std::string)"):            "",
		native("/home/a/solver", "void std::vector<int>::grow(int&&)"): "the system",
		native("/env/lib/python3.12/site-packages/cupy/memory.so", ""): "cupy",
		native("/env/bin/python3.12", "main"):                          "Python",
		native("/usr/lib/x86_64-linux-gnu/libz.so.1", ""):              "libz",
		native("/opt/site/hypre/lib/libHYPRE.so", ""):                  "libHYPRE",

		{Module: "libgsl.so.28", ModulePath: "/home/a/env/lib/libgsl.so.28", ModuleIsInstalled: true}: "libgsl",
		{Module: "solver", File: "/usr/include/eigen3/Memory.h"}:                                      Headers,
		{Module: "solver", File: "/home/a/env/include/boost/any.hpp", FileIsInstalled: true}:          Headers,
		{Module: "solver", File: "/home/a/solver/include/grid.h"}:                                     "",
		{File: "/home/a/env/bin/torchrun", IsPython: true, FileIsInstalled: true}:                     "torchrun",

		script("/opt/job/train.py"):                                 "",
		script("<string>"):                                          "",
		script("<frozen importlib._bootstrap>"):                     "Python",
		script("/env/lib/python3.12/json/decoder.py"):               "Python",
		script("/env/lib/python3.12/site-packages/six.py"):          "six",
		script("/usr/lib/python3/dist-packages/numpy/lib/npyio.py"): "numpy",
	} {
		if got := Whose(code); got != want {
			t.Errorf("%+v is taken for %q, want %q", code, got, want)
		}
	}
}

func TestVersionInConstants(t *testing.T) {
	for _, c := range []struct{ module, constants, want string }{
		{"libucp.so.0", "IB 1.2\x001.16.0\x00", "1.16.0"},
		{"libfabric.so.1", "1.22.0amzn4.0\x00", "1.22.0"},
		{"libnccl.so.2", "NCCL version 2.21.5+cuda12.4\x00", "2.21.5"},
		{"libnetcdf.so.19", "2.1.0\x004.9.0 of Aug  7 2022 23:41:41 $\x00", "4.9.0"},
		{"libhdf5_serial.so.103", "1.2.13\x00HDF5 library version: 1.10.8\x00", "1.10.8"},
		{"libpetsc.so.3.25", "gcc 3.1.1\x00v3.25.5\x00", "3.25.5"},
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
	ucx := OfModule("libucp.so.0")
	pool := ucx.StoreOf(trace.KindMR, []string{"uct_ib_reg_mr", "ucs_mpool_grow", "main"})
	cache := ucx.StoreOf(trace.KindMR, []string{"uct_ib_reg_mr", "main"})
	if !pool.GrowsIn("ucs_mpool_grow") || pool.GrowsIn("main") || pool.Lazy || !cache.Lazy {
		t.Errorf("the pool is %+v, and the cache %+v", pool, cache)
	}
	if store := ucx.StoreOf(trace.KindHost, []string{"main"}); store != nil {
		t.Errorf("host memory outside a pool is in %+v", store)
	}
}
