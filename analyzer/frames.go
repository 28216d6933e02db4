package analyzer

import (
	"regexp"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func libraryOf(f Frame) *middleware.Library { return middleware.Of(f.Module, f.ModulePath, f.Function) }

// isOwn reports whether a frame is the user's code. The system's headers have inline wrappers and templates.
func isOwn(f Frame) bool {
	return f.Library == "" && (!f.Inlined || f.File != "verbs.h" && !strings.HasPrefix(f.FilePath, "/usr/include/"))
}

var runtimeCall = regexp.MustCompile(`^cuda(Malloc|Free|Host|Ipc|DeviceReset|SetDevice)`)

// ownFrame is the innermost frame of the user's code. On a library's own thread, or under an interpreter, there is none.
func ownFrame(frames []Frame) int {
	// A CUDA runtime that is linked in has no names but those of its public calls.
	first := pastAllocator(frames)
	for i, frame := range frames[:min(len(frames), 24)] {
		if runtimeCall.MatchString(frame.Function) && (frame.Line == 0 || frame.File == "cuda_runtime.h") {
			first = max(first, i+1)
		} else if frame.Line > 0 && frame.Library == "" {
			break
		}
	}
	for i := first; i < len(frames); i++ {
		// A program that embeds an interpreter is not to blame for the script.
		if library := libraryOf(frames[i]); isOwn(frames[i]) && frames[i].Function != "_start" {
			return i
		} else if library != nil && library.Role == middleware.Interpreter && slices.Contains(evaluators, frames[i].Function) {
			break
		}
	}
	return -1
}

var (
	evaluators    = []string{"_PyEval_EvalFrameDefault", "PyEval_EvalCode"}
	allocatorCall = regexp.MustCompile(`^(?:(__GI_)?(__libc_|__|opal_memory_(linux_|ptmalloc2_))?` +
		`(malloc|calloc|realloc|memalign|posix_memalign|aligned_alloc|valloc|sbrk|mmap|mmap64)(_hook)?$|operator new|` +
		`_?Py(Mem|Object|DataMem)_\w*(alloc|NEW|NEW_ZEROED|RENEW)$|(default|ucs)_(m|c|re)alloc$|ucs_posix_memalign$)`)
)

// isAllocatorCall is asked of most frames, and spares most of them the pattern.
func isAllocatorCall(function string) bool {
	return slices.ContainsFunc([]string{"alloc", "align", "brk", "mmap", "new", "NEW"}, func(part string) bool { return strings.Contains(function, part) }) &&
		allocatorCall.MatchString(function)
}

// pastAllocator is the first frame outside the allocator and the hooks on it.
func pastAllocator(frames []Frame) int {
	const deepestAllocator = 24
	first, next := 1, 1
	for ; next < min(len(frames), deepestAllocator); next++ {
		library := libraryOf(frames[next])
		if isAllocatorCall(frames[next].Function) {
			first = next + 1
		} else if library == nil && frames[next].Line > 0 || library != nil && library.Role == middleware.Owner && !library.Hooks {
			break
		}
	}
	return first
}

// isHook reports whether a frame may be a library's stand-in for mmap, which then makes the system call itself.
func isHook(f Frame) bool {
	library := libraryOf(f)
	return library != nil && library.Hooks &&
		(f.Function == "" || strings.HasPrefix(f.Function, "ucm_") || strings.Contains(f.Function, "intercept_") || strings.HasPrefix(f.Module, "libucm"))
}

// siteFrame is the frame of the function whose memory it is, or -1. That is
// a library's pool, if one took it for whoever came next. Otherwise, for host memory
// it is the allocator's caller, wherever that is, and for the rest the user's code.
func siteFrame(kind trace.Kind, frames []Frame) int {
	if _, store := storeOf(kind, frames); store != nil {
		if i := slices.IndexFunc(frames, func(f Frame) bool { return store.GrowsIn(f.Function) }); i >= 0 {
			return i
		}
	}
	if kind.IsHost() {
		return allocatorsCaller(frames)
	}
	return ownFrame(frames)
}

func allocatorsCaller(frames []Frame) int {
	first := pastAllocator(frames)
	for i := first; i < len(frames); i++ {
		library := libraryOf(frames[i])
		if isOwn(frames[i]) || library != nil && library.Role != middleware.Conduit && (first > 1 || !isHook(frames[i])) {
			return i
		}
	}
	return -1
}

// libraryFrames are those between the user's code and the probed function. The allocator's hooks are left out.
func libraryFrames(kind trace.Kind, frames []Frame) []Frame {
	first, own := 0, ownFrame(frames)
	if own < 0 {
		own = len(frames)
	}
	if kind.IsHost() {
		first = max(allocatorsCaller(frames), 0)
	}
	return frames[min(first, own):own]
}

// storeOf returns the innermost known cache or pool that a stack adds to.
func storeOf(kind trace.Kind, frames []Frame) (*middleware.Library, *middleware.Store) {
	frames = libraryFrames(kind, frames)
	var functions []string
	for _, frame := range frames {
		functions = append(functions, frame.Function)
	}
	for _, frame := range frames {
		if library := libraryOf(frame); library != nil {
			if store := library.StoreOf(kind, functions); store != nil {
				return library, store
			}
		}
	}
	return nil, nil
}

// ownerOf names the library that decided to acquire, or else the user's module.
func ownerOf(kind trace.Kind, frames []Frame) string {
	for _, frame := range libraryFrames(kind, frames) {
		if library := libraryOf(frame); library != nil && library.Role != middleware.Conduit {
			return library.Name
		}
	}
	if own := ownFrame(frames); own >= 0 && frames[own].Module != "" {
		return frames[own].Module
	}
	return ""
}

var startUpCall = regexp.MustCompile(`^P?MPI_Init(_thread)?$`)

// isStartUp reports whether a stack is in a call that a process makes only once, however long it takes.
func isStartUp(frames []Frame) bool {
	return slices.ContainsFunc(frames, func(f Frame) bool { return startUpCall.MatchString(f.Function) })
}

// siteKey leaves out the frames below the user's code. One MPI call reaches its
// registration by several paths, depending on whether the peer came first.
func siteKey(kind trace.Kind, frames []Frame) string {
	key := sourceKey(frames[max(ownFrame(frames), 0):])
	if site := siteFrame(kind, frames); site >= 0 {
		return sourceKey(frames[site:site+1]) + key
	}
	return key
}

// causeKey is equal for the stacks that share a site, whoever called it.
func causeKey(kind trace.Kind, frames []Frame) string {
	switch site := siteFrame(kind, frames); {
	case site < 0:
		return sourceKey(frames)
	case kind == trace.KindHost && frames[site].Function != "": // which of its calls grew the heap is chance
		return frames[site].Function + " " + frames[site].Module
	default:
		return sourceKey(frames[site : site+1])
	}
}
