package stacks

import (
	"regexp"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Info is what a stack says about one kind of memory. Traces share it, so it must not be changed.
type Info struct {
	// Frames are innermost first. The first is the probed function.
	Frames []Frame
	// Own is the index of the innermost frame of the user's code, or -1.
	Own int
	// Site is the index of the line to blame, or -1. That is the user's, past any wrapper of an allocator. Without
	// one it is a line of an installed script, or else the Allocation.
	Site int
	// Call is the function of a library that the user's code calls. CallFrame is its index, or -1 if none is known.
	Call      middleware.Call
	CallFrame int
	// Allocation is the index of the function whose memory it is, or -1. That is a library's pool, if one
	// took it for whoever came next. Otherwise, for host memory it is the allocator's caller,
	// wherever that is, and for the rest the user's code.
	Allocation int

	// Cause is equal for the stacks that share an Allocation, whoever called it.
	Cause string
	// Key is equal for those that also share the user's frames. It leaves out the frames below those, as
	// one MPI call reaches its registration by several paths, depending on whether the peer came first.
	Key string
	// ProbeKey is equal for those that share the probed function and its caller.
	ProbeKey string

	// Owner names the library that decided to acquire, or else the user's module. It can be empty.
	Owner string
	// ByLibrary says that Owner is a library.
	ByLibrary bool
	// Store is the innermost known cache or pool that the stack adds to, or nil. It belongs to StoreLibrary.
	Store        *middleware.Store
	StoreLibrary *middleware.Library

	// IsStartUp says that it is in a call that a process makes only once, however long that takes.
	IsStartUp bool
	// ViaAllocator says that it passes through malloc or its like.
	ViaAllocator bool
	// GrowsArena says that it maps memory for an allocator to hand out in blocks, and not for one request.
	// Its callers then only found that allocator's arenas full.
	GrowsArena bool
	// IsInterpreters says that the arena is an interpreter's own, such as pymalloc's, and not malloc's.
	IsInterpreters bool
	// IsDirectStep says that it grows a heap of the program's own, which malloc knows nothing of.
	IsDirectStep bool
}

var startUpCall = regexp.MustCompile(`^P?MPI_Init(_thread)?$`)

// Classify reads a stack. The result keeps frames.
func Classify(kind trace.Kind, frames []Frame) *Info {
	info := &Info{Frames: frames, Own: ownFrame(frames)}
	inLibraries := libraryFrames(kind, frames, info.Own)
	info.StoreLibrary, info.Store = storeOf(kind, inLibraries)
	info.Allocation = allocationFrame(kind, frames, info.Own, info.Store)
	info.findSite()

	info.Cause = causeKey(kind, frames, info.Allocation)
	info.Key = SourceKey(info.UserFrames())
	if info.Allocation >= 0 {
		info.Key = SourceKey(frames[info.Allocation:info.Allocation+1]) + info.Key
	}
	info.ProbeKey = SourceKey(frames[:min(len(frames), 2)])

	info.Owner = decidingLibrary(inLibraries)
	if info.Owner == "" && info.Own >= 0 {
		info.Owner = frames[info.Own].Module
	}
	info.ByLibrary = slices.ContainsFunc(inLibraries, func(f Frame) bool { return f.Library == info.Owner })

	info.IsStartUp = slices.ContainsFunc(frames, func(f Frame) bool { return startUpCall.MatchString(f.Function) })
	inAllocator := frames[:min(pastAllocator(frames), len(frames))]
	info.ViaAllocator = slices.ContainsFunc(inAllocator, func(f Frame) bool {
		return strings.Contains(f.Function, "alloc")
	})
	if kind == trace.KindHost {
		owner := arenaOwnerOf(frames)
		info.GrowsArena = owner != noArena
		info.IsInterpreters = owner == interpretersArena
		info.ViaAllocator = owner == mallocsArena || info.ViaAllocator && owner == noArena
		info.IsDirectStep = !info.ViaAllocator && isDirectStep(frames)
	}
	return info
}

// UserFrames returns the frames from the user's code outwards, or all if none is the user's.
func (i *Info) UserFrames() []Frame { return i.Frames[max(i.Own, 0):] }

// VersionOf returns the version of a library that the stack passes through, or "".
func (i *Info) VersionOf(library string) string {
	for _, f := range i.Frames {
		if f.Library == library && f.ModuleVersion != "" && !f.IsPython() {
			return f.ModuleVersion
		}
	}
	return ""
}

// Bound returns that of the cache that the stack adds to, or nil.
func (i *Info) Bound() *middleware.Bound {
	if i.Store == nil {
		return nil
	}
	return i.Store.Bound
}

// Function returns the name of the probed function, or "" for a stack with no frames.
func (i *Info) Function() string {
	if len(i.Frames) == 0 {
		return ""
	}
	return i.Frames[0].Function
}

// isOwn reports whether a frame is the user's code. rdma-core's header has inline wrappers, wherever it is.
func isOwn(f Frame) bool { return f.Library == "" && (!f.Inlined || f.File != "verbs.h") }

// ownFrame is Info.Own. On a library's own thread, or under an interpreter whose frames are hidden, there is none.
func ownFrame(frames []Frame) int {
	// Libraries compile code from strings too, so that is the user's only if nothing else is.
	fromString := -1
	for i := max(pastAllocator(frames), pastCUDARuntime(frames)); i < len(frames); i++ {
		f := frames[i]
		switch {
		case runsScript(f): // a program that embeds an interpreter is not to blame for the script
			return fromString
		case !isOwn(f) || f.Function == "_start":
		case f.IsPython() && strings.HasPrefix(f.FilePath, "<") && !strings.HasPrefix(f.FilePath, "<ipython"):
			if fromString < 0 || frames[i-1].Library != "" {
				fromString = i
			}
		default:
			return i
		}
	}
	return fromString
}

var evaluators = []string{"_PyEval_EvalFrameDefault", "PyEval_EvalCode"}

func runsScript(f Frame) bool {
	if !slices.Contains(evaluators, f.Function) {
		return false
	}
	library := f.KnownLibrary()
	return library != nil && library.Role == middleware.Interpreter
}

var runtimeCall = regexp.MustCompile(`^cuda(Malloc|Free|Host|Ipc|DeviceReset|SetDevice)`)

// pastCUDARuntime is the first frame outside a CUDA runtime that is linked in, or 0.
// Such a runtime has no names but those of its public calls.
func pastCUDARuntime(frames []Frame) (first int) {
	const deepestRuntime = 24
	for i, f := range frames[:min(len(frames), deepestRuntime)] {
		isCall := strings.HasPrefix(f.Function, "cu") &&
			(runtimeCall.MatchString(f.Function) || middleware.CallOf(f.Function).Makes != nil)
		if isCall && (f.Line == 0 || f.File == "cuda_runtime.h") {
			first = i + 1
		} else if f.Line > 0 && f.Library == "" {
			break
		}
	}
	return first
}

// allocationFrame is Info.Allocation.
func allocationFrame(kind trace.Kind, frames []Frame, own int, store *middleware.Store) int {
	if store != nil {
		if i := slices.IndexFunc(frames, func(f Frame) bool { return store.GrowsIn(f.Function) }); i >= 0 {
			return i
		}
	}
	if kind.IsHost() {
		return allocatorsCaller(frames)
	}
	return own
}

// libraryFrames are those between the user's code and the probed function. The allocator's hooks are left out.
func libraryFrames(kind trace.Kind, frames []Frame, own int) []Frame {
	if own < 0 {
		own = len(frames)
	}
	first := 0
	if kind.IsHost() {
		first = max(allocatorsCaller(frames), 0)
	}
	return frames[min(first, own):own]
}

func storeOf(kind trace.Kind, inLibraries []Frame) (*middleware.Library, *middleware.Store) {
	var functions []string
	for _, f := range inLibraries {
		functions = append(functions, f.Function)
	}
	for i, f := range inLibraries {
		if wasAsked := i > 0 && f.Library != "" && f.Library == inLibraries[i-1].Library; wasAsked {
			continue
		}
		library := f.KnownLibrary()
		if library == nil {
			continue
		}
		store := library.StoreOf(kind, functions)
		if store == nil {
			continue
		}
		// A cache's bound does not hold for what another library keeps when the cache calls it.
		if store.Bound == nil || decidingLibrary(inLibraries[:i]) == "" {
			return library, store
		}
	}
	return nil, nil
}

// decidingLibrary names the innermost library that does more than pass the call on, if there is one.
func decidingLibrary(inLibraries []Frame) string {
	for _, f := range inLibraries {
		if library := f.KnownLibrary(); library != nil && library.Role != middleware.Conduit {
			return f.Library
		}
	}
	return ""
}

// causeKey is Info.Cause.
func causeKey(kind trace.Kind, frames []Frame, site int) string {
	switch {
	case site < 0:
		return SourceKey(frames)
	case kind == trace.KindHost && frames[site].Function != "": // which of its calls grew the heap is chance
		return frames[site].Function + " " + frames[site].Module
	}
	return SourceKey(frames[site : site+1])
}
