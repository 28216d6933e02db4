package preload

import (
	"debug/elf"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// exports are the functions that the library takes over. Any other would displace one of the job's by accident.
var exports = []string{
	"execl", "execle", "execlp", "execv", "execve", "execvp", "execvpe", "fexecve",
	"posix_spawn", "posix_spawnp", "system", "popen",
	"malloc", "calloc", "realloc", "free", "posix_memalign", "aligned_alloc", "memalign", "valloc", "pvalloc",
	"free_sized", "free_aligned_sized", "reallocarray", "strdup", "strndup",
	"_Znwm", "_ZnwmRKSt9nothrow_t", "_Znam", "_ZnamRKSt9nothrow_t", "_ZdlPv", "_ZdlPvRKSt9nothrow_t", "_ZdlPvm",
	"_ZdaPv", "_ZdaPvRKSt9nothrow_t", "_ZdaPvm", "_ZnwmSt11align_val_t", "_ZnwmSt11align_val_tRKSt9nothrow_t",
	"_ZnamSt11align_val_t", "_ZnamSt11align_val_tRKSt9nothrow_t", "_ZdlPvSt11align_val_t",
	"_ZdlPvSt11align_val_tRKSt9nothrow_t", "_ZdlPvmSt11align_val_t", "_ZdaPvSt11align_val_t",
	"_ZdaPvSt11align_val_tRKSt9nothrow_t", "_ZdaPvmSt11align_val_t",
	"prctl", "__gmon_start__", "dlmopen", "pthread_exit",
}

// withEachLibrary runs a test on that of each architecture.
func withEachLibrary(t *testing.T, test func(*testing.T, *elf.File)) {
	for _, arch := range []string{"amd64", "arm64"} {
		t.Run(arch, func(t *testing.T) {
			file := must(elf.Open("library_linux_" + arch + ".so"))
			defer file.Close()
			test(t, file)
		})
	}
}

func TestTheLibraryNeedsOnlyGlibc217(t *testing.T) { withEachLibrary(t, needsOnlyGlibc217) }
func TestTheLibraryExportsOnlyWhatItTakesOver(t *testing.T) {
	withEachLibrary(t, exportsOnlyWhatItTakesOver)
}
func TestTheLibraryAsksForNoExecutableStack(t *testing.T) {
	withEachLibrary(t, asksForNoExecutableStack)
}

func needsOnlyGlibc217(t *testing.T, file *elf.File) {
	const newestMinor = 17
	needed, err := file.ImportedLibraries()
	if err != nil || !slices.Contains(needed, "libc.so.6") {
		t.Fatalf("it needs %v: %v", needed, err)
	}
	for _, name := range needed {
		if !slices.Contains([]string{"libc.so.6", "libdl.so.2", "libpthread.so.0"}, name) && !strings.HasPrefix(name, "ld-linux") {
			t.Errorf("it needs %s", name)
		}
	}
	imported, err := file.ImportedSymbols()
	if err != nil || len(imported) == 0 {
		t.Fatalf("it imports %v: %v", imported, err)
	}
	for _, symbol := range imported {
		release, _, _ := strings.Cut(strings.TrimPrefix(symbol.Version, "GLIBC_2."), ".")
		minor, err := strconv.Atoi(release)
		if err != nil || minor > newestMinor {
			t.Errorf("it needs %s of version %q", symbol.Name, symbol.Version)
		}
	}
}

func exportsOnlyWhatItTakesOver(t *testing.T, file *elf.File) {
	symbols, err := file.DynamicSymbols()
	if err != nil {
		t.Fatal(err)
	}
	var defined []string
	for _, symbol := range symbols {
		if symbol.Section != elf.SHN_UNDEF {
			defined = append(defined, symbol.Name)
		}
	}
	slices.Sort(defined)
	want := slices.Sorted(slices.Values(exports))
	if !slices.Equal(slices.Compact(defined), want) {
		t.Errorf("it exports %q, want %q", defined, want)
	}
}

func asksForNoExecutableStack(t *testing.T, file *elf.File) {
	isPlainStack := func(segment *elf.Prog) bool {
		return segment.Type == elf.PT_GNU_STACK && segment.Flags&elf.PF_X == 0
	}
	if !slices.ContainsFunc(file.Progs, isPlainStack) {
		t.Error("the loader would make the job's stacks executable")
	}
}
