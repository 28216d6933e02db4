package stacks

import (
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
)

// glibc maps a large block for the one request, and grows its heaps by other system calls. Any other
// allocator, and any interpreter's runtime, maps arenas, and keeps even its large blocks in those.

// arenaOwner says whose arena a mapping is.
type arenaOwner int

const (
	noArena arenaOwner = iota
	mallocsArena
	interpretersArena
)

var (
	// allocatorModules start the names of the libraries that take the place of malloc.
	allocatorModules = []string{"libjemalloc", "libtcmalloc", "libmimalloc", "libtbbmalloc", "libasan"}
	// allocatorFunctions start the names of their functions, where they are linked in.
	allocatorFunctions = []string{
		"je_", "_rjem_", "tc_", "tcmalloc::", "TCMalloc_", "(anonymous namespace)::do_malloc", "mi_", "_mi_",
	}
	// wrapperModules start the names of the libraries that pass a system call on, or make it for glibc's malloc.
	wrapperModules = []string{"libc.so", "libc-2", "libpthread", middleware.OwnLibrary}
)

func hasAnyPrefix(name string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// arenaOwnerOf takes the stack of a system call that acquires host memory.
func arenaOwnerOf(frames []Frame) arenaOwner {
	const deepestAllocator = 24
	frames = frames[:min(len(frames), deepestAllocator)]
	// The preloaded library gives malloc itself as the call, and does so only for glibc's.
	if len(frames) == 0 || isMalloc(frames[0]) || slices.ContainsFunc(frames, isGlibcMalloc) {
		return noArena
	}
	caller := 1 + slices.IndexFunc(frames[1:], func(f Frame) bool { return !isWrapper(f) })
	if caller == 0 {
		return noArena
	}
	if isRuntime(frames[caller]) {
		return interpretersArena
	}
	// In an executable that has its allocator linked in, the allocator's frames are all in that file.
	for _, f := range frames[caller:] {
		if f.Module != frames[caller].Module {
			break
		}
		if hasAnyPrefix(f.Module, allocatorModules) || hasAnyPrefix(f.Function, allocatorFunctions) || isMalloc(f) {
			return mallocsArena
		}
	}
	return noArena
}

// isDirectStep reports whether the stack of a system call has a program's own call of sbrk or mprotect, not malloc's.
func isDirectStep(frames []Frame) bool {
	steps := []string{"brk", "brk_call", "sbrk", "mprotect"}
	caller := slices.IndexFunc(frames, func(f Frame) bool { return !slices.Contains(steps, plainName(f)) })
	return caller > 1 && !isWrapper(frames[caller])
}

// plainName is a function of glibc's by its public name.
func plainName(f Frame) string {
	name := strings.TrimLeft(strings.TrimPrefix(f.Function, "__GI_"), "_")
	return strings.TrimSuffix(name, "64")
}

// isGlibcMalloc knows it by its public functions where it is stripped, and by its own where it is linked in.
func isGlibcMalloc(f Frame) bool {
	isInLibc := strings.HasPrefix(f.Module, "libc.so") || strings.HasPrefix(f.Module, "libc-2")
	return isInLibc && isMalloc(f) || strings.HasPrefix(f.Function, "sysmalloc") || f.Function == "mremap_chunk"
}

var mallocNames = []string{"malloc", "calloc", "realloc", "memalign", "posix_memalign", "aligned_alloc", "valloc"}

func isMalloc(f Frame) bool {
	_, name, _ := strings.Cut(f.Function, "libc_")
	return slices.Contains(mallocNames, name) || slices.Contains(mallocNames, strings.TrimLeft(f.Function, "_"))
}

// isWrapper reports whether a frame only stands between the system call and whoever wanted it.
func isWrapper(f Frame) bool {
	name := plainName(f)
	return hasAnyPrefix(f.Module, wrapperModules) && !strings.Contains(name, "alloc") || isHook(f) ||
		name == "mmap" || name == "syscall"
}

// isRuntime reports whether a frame is in an interpreter itself. Its extension modules map memory for
// their callers, as Python's mmap does.
func isRuntime(f Frame) bool {
	library := middleware.OfModule(f.Module)
	isInterpreter := library != nil && library.Role == middleware.Interpreter && !strings.HasPrefix(f.Module, "libffi")
	isForCaller := f.IsPython() || f.Function == "new_mmap_object"
	return isInterpreter && !isForCaller || slices.Contains(arenaFunctions, f.Function)
}

// arenaFunctions map the arenas of a Python that is linked into another program, and those of Go.
var arenaFunctions = []string{
	"_PyObject_ArenaMmap", "_PyMem_ArenaAlloc", "new_arena", "allocate_from_new_pool", "pymalloc_alloc",
	"runtime.sysMmap", "runtime.sysMmap.abi0",
}
