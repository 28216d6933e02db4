package symbols

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

func TestDemangle(t *testing.T) {
	for symbol, want := range map[string]string{
		"_ZN6solver4HaloIdE3pinEP6ibv_pd": "solver::Halo<double>::pin",
		"_ZL4helpi.constprop.0":           "help",
		"__grid_MOD_exchange":             "grid::exchange",
		"grid_mp_exchange_":               "grid::exchange",
		"_QMgridPexchange":                "grid::exchange",
		"send_halo.part.0.cold":           "send_halo",
		"ibv_dereg_mr@@IBVERBS_1.1":       "ibv_dereg_mr",
		"ucs_mp_get":                      "ucs_mp_get",
	} {
		if got := Demangle(symbol); got != want {
			t.Errorf("%s is %q, want %q", symbol, got, want)
		}
	}
}

const source = `extern void sink(int);
static inline void a_long_inlined_name(int n) { sink(n); sink(n); }
static __attribute__((noinline)) void hidden(int n) { a_long_inlined_name(n); sink(0); }
void shown(int n) { hidden(n); sink(1); }
`

// library builds lib.so in a new root folder and runs a script on it. It returns
// the root and the address of the first call in the inlined function.
func library(t testing.TB, flags, script string) (root string, address uint64) {
	testenv.Need(t, "gcc", "objcopy", "dwz")
	root = t.TempDir()
	if err := os.WriteFile(filepath.Join(root, "lib.c"), []byte(source), 0o644); err != nil {
		t.Fatal(err)
	}
	shell := func(script string) { testenv.Output(t, "sh", "-ec", `cd "$0"; `+script, root) }
	shell("gcc -O1 -g -shared -fPIC -o lib.so lib.c " + flags)
	file := open(t, root)
	functions, _ := file.Internals("hidden")
	hidden := functions[0]
	code, _ := file.Read(hidden.Address, hidden.Size)
	shell(script)
	const call = 0xe8
	return root, hidden.Address + uint64(bytes.IndexByte(code, call))
}

func open(t testing.TB, root string) *elffile.File {
	contents, err := os.ReadFile(filepath.Join(root, "lib.so"))
	if err != nil {
		t.Fatal(err)
	}
	file, err := elffile.New(bytes.NewReader(contents))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestWhereverTheDebugDataIs(t *testing.T) {
	const (
		split     = "objcopy --only-keep-debug lib.so lib.debug; strip lib.so; "
		link      = split + "objcopy --add-gnu-debuglink=lib.debug lib.so; "
		withID    = "-Wl,--build-id=0xabcdef01"
		withoutID = "-Wl,--build-id=none"
	)
	whole := []trace.Line{
		{Function: "a_long_inlined_name", File: "lib.c", Number: 2},
		{Function: "hidden", File: "lib.c", Number: 3},
	}
	for _, c := range []struct {
		name, flags, script string
		want                []trace.Line
	}{
		{"inside", "", ":", whole},
		{"inside, as compressed DWARF 4", "-gdwarf-4 -gz", ":", whole},
		{"inside, as .zdebug sections", "-gz=zlib-gnu", ":", whole},
		{"inside, with Zstandard", "", "objcopy --compress-debug-sections=zstd lib.so", whole},
		{"inside, with no index", "", "objcopy -R .debug_aranges lib.so", whole},
		{"by build ID", withID, split + "install -D lib.debug usr/lib/debug/.build-id/ab/cdef01.debug", whole},
		{"by debuglink", withID, link, whole},
		{"by debuglink and checksum", withoutID, link + "mkdir .debug; mv lib.debug .debug", whole},
		{"shared by dwz", withID, "cp lib.so twin.so; dwz -m shared.debug -M /shared.debug lib.so twin.so", whole},
		{"of another build", withID, link + "gcc -g -shared -fPIC -o lib.debug lib.c", nil},
		{"with a wrong checksum", withoutID, link + "echo >>lib.debug", nil},
		{"a pipe in its place", withID, link + "rm lib.debug; mkfifo lib.debug", nil},
		{"symbols alone", "", "strip --strip-debug lib.so", []trace.Line{{Function: "hidden"}}},
		{"stripped", "", "strip lib.so", nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			root, address := library(t, c.flags, c.script)
			got := Open(open(t, root), "/lib.so", []string{root}).Lookup(address)
			for i := range got {
				_, got[i].File = filepath.Split(got[i].File)
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("got %+v, want %+v", got, c.want)
			}
		})
	}
}

func TestFoldersChooseTheCopyThatSaysMost(t *testing.T) {
	root, address := library(t, "-Wl,--build-id=0xabcdef01", `mkdir b; mv lib.so b/whole
		strip -o a-stripped b/whole; strip --strip-debug -o c-symbols b/whole; mkfifo pipe`)
	folders := NewFolders([]string{root})
	if table := folders.Table("abcdef01"); table == nil || len(table.Lookup(address)) != 2 {
		t.Error("the copy with lines was not chosen")
	}
	if folders.Table("abcdef02") != nil || folders.Table("") != nil {
		t.Error("a build that is not there has a table")
	}
}

func TestTheAliasThatACallerWouldWrite(t *testing.T) {
	root, _ := library(t, "", `echo 'void __sync(void) {}
		#define ALIAS(name) void name(void) __attribute__((alias("__sync")))
		ALIAS(_s); ALIAS(sync_file); ALIAS(sync_file_now); static ALIAS(s);' >lib.c
		gcc -shared -fPIC -o lib.so lib.c`)
	file := open(t, root)
	functions, _ := file.Exports("__sync")
	table := Open(file, "/lib.so", nil)
	end := functions[0].Address + functions[0].Size
	if got := table.Name(end - 1); got != "sync_file" {
		t.Errorf("the function is %q", got)
	}
	if got := table.Name(end); got != "" {
		t.Errorf("what follows it is %q", got)
	}
}
