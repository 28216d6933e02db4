package stacks

import (
	"regexp"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
)

var allocatorCall = regexp.MustCompile(`^(?:(__GI_)?(__libc_|__|opal_memory_(linux_|ptmalloc2_))?` +
	`(malloc|calloc|realloc|memalign|posix_memalign|aligned_alloc|valloc|sbrk|mmap|mmap64)(_hook)?$|operator new|` +
	`_?Py(Mem|Object|DataMem)_\w*(alloc|NEW|NEW_ZEROED|RENEW)$|(default|ucs)_(m|c|re)alloc$|ucs_posix_memalign$)`)

// Each name that allocatorCall matches has one of these in it. They spare most frames the pattern.
var allocatorWords = []string{"alloc", "align", "brk", "mmap", "new", "NEW"}

func isAllocatorCall(function string) bool {
	if hasAnyPrefix(function, allocatorFunctions) {
		return true
	}
	hasWord := slices.ContainsFunc(allocatorWords, func(word string) bool { return strings.Contains(function, word) })
	return hasWord && allocatorCall.MatchString(function)
}

// pastAllocator is the first frame outside the allocator and the hooks on it. It is at least 1.
func pastAllocator(frames []Frame) int {
	const deepestAllocator = 24
	first := 1
	for i := 1; i < min(len(frames), deepestAllocator); i++ {
		if frames[i].IsPython() {
			break
		}
		if isAllocatorCall(frames[i].Function) {
			first = i + 1
		} else if isOutsideAllocator(frames[i]) {
			break
		}
	}
	return first
}

func isOutsideAllocator(f Frame) bool {
	library := f.KnownLibrary()
	if library == nil {
		return f.Line > 0
	}
	return library.Role == middleware.Owner && !library.Hooks
}

// isHook reports whether a frame may be a library's stand-in for mmap, which then makes the system call itself.
func isHook(f Frame) bool {
	if library := f.KnownLibrary(); library == nil || !library.Hooks {
		return false
	}
	return f.Function == "" || strings.HasPrefix(f.Function, "ucm_") || strings.Contains(f.Function, "intercept_") ||
		strings.HasPrefix(f.Module, "libucm")
}

// allocatorsCaller is the frame that asked for host memory, or -1.
func allocatorsCaller(frames []Frame) int {
	first := pastAllocator(frames)
	sawAllocator := first > 1
	for i := first; i < len(frames); i++ {
		if isOwn(frames[i]) {
			return i
		}
		library := frames[i].KnownLibrary()
		decides := library != nil && library.Role != middleware.Conduit
		if decides && (sawAllocator || !isHook(frames[i])) {
			return i
		}
	}
	return -1
}
