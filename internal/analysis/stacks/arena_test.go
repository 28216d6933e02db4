package stacks

import (
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// framesUnder takes frames as function@module. The default module is the user's program.
func framesUnder(systemCall, names string) []Frame {
	frames := []Frame{{Function: systemCall}}
	for name := range strings.FieldsSeq(names) {
		function, module, hasModule := strings.Cut(name, "@")
		if !hasModule {
			module = "solver"
		}
		library := middleware.Whose(middleware.Code{Module: module, Function: function})
		frames = append(frames, Frame{Function: function, Module: module, Library: library})
	}
	return frames
}

func TestWhichStepsAreTheProgramsOwn(t *testing.T) {
	for names, want := range map[string]bool{
		"__brk@libc.so.6 __GI___sbrk@libc.so.6 grow_pool main":            true,
		"__GI_mprotect@libc.so.6 commit main":                             true,
		"brk@libc.so.6 sbrk@libc.so.6 @libc.so.6 @libc.so.6 solve":        false,
		"brk@libc.so.6 sbrk@libc.so.6 sysmalloc@libc.so.6 malloc solve":   false,
		"mprotect@libc.so.6 @libmimalloc.so.2 @libmimalloc.so.2 solve":    false,
		"brk@libc.so.6 sbrk@libc.so.6 @libucm.so.0 @libc.so.6 solve main": false,
		"brk@libc.so.6":           false,
		"@static @static @static": false,
	} {
		if got := Classify(trace.KindHost, framesUnder("brk", names)).IsDirectStep; got != want {
			t.Errorf("%s: got %t", names, got)
		}
	}
}

func TestWhichMappingsAreArenas(t *testing.T) {
	for names, want := range map[string]arenaOwner{
		"mmap@libc.so.6 map_buffer main":                                           noArena,
		"mmap@libc.so.6 @libc.so.6 malloc@libc.so.6 checkpoint":                    noArena,
		"mmap@libc-2.28.so @libc-2.28.so __libc_calloc@libc-2.28.so @python3.11":   noArena,
		"__mmap64 sysmalloc_mmap _int_malloc malloc checkpoint":                    noArena,
		"mmap@libc.so.6 @mmap.cpython-311-x86_64-linux-gnu.so @python3.11":         noArena,
		"mmap@libc.so.6 new_mmap_object@python3.12":                                noArena,
		"mmap@libc.so.6 @libjemalloc.so.2 @libjemalloc.so.2 solve":                 mallocsArena,
		"syscall@libc.so.6 @libtcmalloc_minimal.so.4 solve":                        mallocsArena,
		"mmap@libc.so.6 ucm_override_mmap@libucm.so.0 @libmimalloc.so.2 solve":     mallocsArena,
		"mmap@libc.so.6 os_pages_map je_pages_map je_malloc_default solve":         mallocsArena,
		"mmap@libc.so.6 more_core malloc solve":                                    mallocsArena,
		"mmap@libc.so.6 @python3.11 @python3.11 _PyEval_EvalFrameDefault@python3":  interpretersArena,
		"mmap@libc.so.6 _PyMem_ArenaAlloc@libpython3.13.so _PyObject_Malloc embed": interpretersArena,
		"mmap@libc.so.6 @libjvm.so":                                                interpretersArena,
	} {
		info := Classify(trace.KindHost, framesUnder("mmap", names))
		if info.GrowsArena != (want != noArena) || info.IsInterpreters != (want == interpretersArena) {
			t.Errorf("%s: GrowsArena is %t, and IsInterpreters %t", names, info.GrowsArena, info.IsInterpreters)
		}
	}
}

func TestALargeBlockOfAScriptIsNoArena(t *testing.T) {
	if info := Classify(trace.KindHost, framesUnder("malloc", "PyObject_Malloc@python3.13")); info.GrowsArena {
		t.Errorf("got %+v", info)
	}
}
