package rules

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Advice goes by the call that the user's line makes, and says no more than the stacks bear out.

const (
	adviceOnMessages = "The library stores what has arrived until the program receives it, so messages arrive " +
		"faster than they are received, or are never received. An MPI_Ssend now and then holds a sender back."
	adviceOnReferences = "The program still refers to what this line makes. " +
		"Look for where that ends up: a list, a dictionary, a cache or a stored exception."
	adviceOnContainers = "This line fills a container or makes an object that stays. " +
		"Erase what is done with, or delete whatever owns it, on error paths too."
	adviceOnGraphs = "These are autograd graphs, which a tensor that requires a gradient keeps alive. " +
		"Keep its item() or detach() instead, or compute it under torch.no_grad()."
)

// adviseOnLeak says what to change.
func adviseOnLeak(o *Observation, kind trace.Kind, p *sites.Process) {
	stack := o.Stack()
	o.Advice, o.Settings, o.Unreleased, o.SuspectsLibrary = kind.Info().Advice, nil, nil, false
	object := objectOf(stack, kind)
	switch {
	case object != nil:
		adviseOnObject(o, object, p)
		if stack.Store != nil && stack.Store.Lazy {
			var onStore string
			onStore, o.Settings = adviceOnStore(stack, o.Amount(), kind, p)
			o.Advice += " " + onStore
		}
	case isOfMessages(stack) && (kind.IsHost() || stack.Store != nil && stack.Store.IsPool()):
		o.Advice = adviceOnMessages
	case stack.Store != nil && stack.Store.IsPool():
		o.Advice = stack.Store.Advice + " This call only found it empty. " +
			"If the program completes or frees each of its requests, " + suspectLibrary(o)
	case stack.Store != nil:
		o.Advice, o.Settings = adviceOnStore(stack, o.Amount(), kind, p)
	case kind.IsHost() && isOfContainer(stack):
		o.Advice = adviceOnContainers
	case kind.IsHost() && stack.ByLibrary:
		adviseOnLibrarysMemory(o)
	}
	if interpreter := hidingInterpreter(stack); interpreter != "" {
		o.Advice += fmt.Sprintf(" The call comes through %s, and this stack lacks the script's lines.", interpreter)
	}
}

// objectOf returns what a stack's call makes, if that can be the cause of its memory.
func objectOf(stack *stacks.Stack, kind trace.Kind) *middleware.Object {
	object := stack.Call.Makes
	if object != nil && object.IsRequest {
		isRequests := kind.IsHost() || stack.Store != nil && stack.Store.IsPool()
		if !isRequests || isOfMessages(stack) {
			return nil
		}
	}
	return object
}

// isOfContainer reports whether the user's line calls C++'s standard library, and so has nothing to free itself.
func isOfContainer(stack *stacks.Stack) bool {
	return stack.HasLine() && strings.HasPrefix(stack.Call.Name, "std::")
}

// isOfMessages reports whether a transport took the memory for what came in, under whichever call was running.
func isOfMessages(stack *stacks.Stack) bool {
	return slices.ContainsFunc(stack.Frames, func(f stacks.Frame) bool { return middleware.IsProgress(f.Function) })
}

func adviseOnObject(o *Observation, object *middleware.Object, p *sites.Process) {
	stack := o.Stack()
	api := stack.Call.Interface
	release, maker, remark := object.Release, stack.Call.Name, ""
	if isFromFortran(stack) {
		release, maker = api.InFortran(release), api.InFortran(maker)
	}
	if isThroughPythonBinding(stack) && object.InPython != "" {
		release = fmt.Sprintf("%s() (%s)", object.InPython, release)
		remark = api.InPython
	}
	if o.Trend != nil && isSeenReleased(o, object, p) {
		o.Advice = fmt.Sprintf("The program seems to call %s for these. If every path reaches that, %s",
			release, suspectLibrary(o))
		return
	}
	// Short samples don't show what is released. If all that stays is another library's, it may be that one's fault.
	if o.Method == MethodSample && !o.isOfPool() && !o.keepsBlocksOf(stack.CallLibrary()) {
		o.Advice = fmt.Sprintf("Check that the program calls %s for each %s. If it does, %s",
			release, maker, suspectLibrary(o))
		return
	}
	o.Unreleased = object
	ending := "on error paths too, or make one and reuse it."
	if object.IsRequest {
		ending = "on error paths too."
	}
	if o.hasSeveralMakers && !object.IsRequest {
		remark = "Check the other lines' too, though these may be all that keeps them alive. " + remark
	}
	o.Advice = strings.TrimSpace(fmt.Sprintf("Call %s for each %s, %s %s", release, maker, ending, remark))
}

func isFromFortran(stack *stacks.Stack) bool {
	return stack.Own >= 0 && strings.HasPrefix(strings.ToLower(path.Ext(stack.Frames[stack.Own].File)), ".f")
}

func isThroughPythonBinding(stack *stacks.Stack) bool {
	return slices.ContainsFunc(stack.Frames, func(f stacks.Frame) bool {
		return f.Library == "mpi4py" || f.Library == "petsc4py"
	})
}

// isSeenReleased reports whether the objects of an observation's call come and go, so that what stays is something
// else. No stack is taken at a free, so there are two signs of that.
func isSeenReleased(o *Observation, object *middleware.Object, p *sites.Process) bool {
	maker := o.Stack()
	heap := p.Account(trace.KindHeap)
	if heap == nil {
		return false
	}
	goesOn := func(group sites.Group) bool {
		history := group.History()
		return len(history) > 0 && history[len(history)-1].To-history[0].From > o.Trend.Span()/2
	}
	// The function that makes them calls the release too, which allocates.
	function := functionKey(maker)
	releases := heap.Exact.Where(func(site *sites.Site) bool {
		return object.IsReleasedBy(site.Stack.Call.Name) && functionKey(site.Stack) == function
	})
	if goesOn(releases) {
		return true
	}
	// The library that was called has to keep a note of each, and keeps nothing: what stays is another's.
	line := lineKey(maker)
	library := maker.CallLibrary()
	its := heap.Exact.Where(func(site *sites.Site) bool {
		return site.Stack.Call == maker.Call && site.Stack.Owner == library && lineKey(site.Stack) == line
	})
	isOfBlocks := o.Method == MethodPreload || o.Method == MethodWindow
	return isOfBlocks && !o.isOfPool() && !o.keepsBlocksOf(library) && goesOn(its) && !risesThroughout(its, o.Trend)
}

func (o *Observation) keepsBlocksOf(library string) bool {
	// A short sample's count is a share of the heap's steps, which can be less than one.
	return o.hasSite(func(site *sites.Site) bool {
		return site.Stack.Owner == library && (o.Shares[site].Count > 1 || o.Method == MethodSample)
	})
}

// adviseOnLibrarysMemory is for host memory under a call that is not known to make an object.
func adviseOnLibrarysMemory(o *Observation) {
	stack := o.Stack()
	call := cmp.Or(stack.Call.Name, "this call")
	api := stack.Call.Interface
	isFromPython := stack.Site >= 0 && stack.Frames[stack.Site].IsPython()
	switch {
	case api != nil && api.IsComplete && o.Method == MethodPreload:
		o.Advice = fmt.Sprintf("%s makes nothing to release, and no object of %s's was seen to pile up. So %s",
			call, api.Name, suspectLibrary(o))
	case api != nil:
		o.Advice = fmt.Sprintf("Check that the program releases the objects that %s works on. If it does, %s",
			call, suspectLibrary(o))
	case o.hasSite(makesGraph):
		o.Advice = adviceOnGraphs
	case isPythons(stack) && (isFromPython || !stack.HasLine()):
		o.Advice = adviceOnReferences
	case isFromPython:
		o.Advice = "Check whether the program still refers to what this line makes. If not, " + mayBeAtFault(stack)
	case stack.HasLine():
		o.Advice = fmt.Sprintf("If %s returns something to release, release it. If not, %s", call, mayBeAtFault(stack))
	default:
		o.Advice = "None of your code is on this stack, so " + suspectLibrary(o)
	}
}

func makesGraph(site *sites.Site) bool {
	stack := site.Stack
	return stack.Allocation >= 0 && middleware.MakesGraph(stack.Frames[stack.Allocation].Function)
}

// isPythons reports whether memory is that of Python's objects, or of the arrays and tensors that those own.
func isPythons(stack *stacks.Stack) bool {
	if stack.Allocation < 0 {
		return false
	}
	owner := stack.Frames[stack.Allocation]
	library := owner.KnownLibrary()
	return library != nil && library.Role == middleware.Interpreter || strings.HasPrefix(owner.Module, "libc10")
}

// suspectLibrary is mayBeAtFault where the evidence points that way.
func suspectLibrary(o *Observation) string {
	o.SuspectsLibrary = true
	return mayBeAtFault(o.Stack())
}

// mayBeAtFault ends a sentence. It names the library that was called and the one that allocated, with their versions.
func mayBeAtFault(stack *stacks.Stack) string {
	var names []string
	var faults string
	for _, name := range slices.Compact([]string{stack.CallLibrary(), stack.Owner}) {
		known := middleware.Named(name)
		if name == "" || known != nil && known.Role != middleware.Owner {
			continue
		}
		version := stack.VersionOf(name)
		names = append(names, strings.TrimSpace(name+" "+version))
		if known != nil && known.KnownFault(version) != "" {
			faults += " " + known.KnownFault(version)
		}
	}
	who := cmp.Or(strings.Join(names, " or "), "the library")
	return who + " may be at fault: report it with these frames." + faults
}

// adviseOnDoubts gives what may be a leak the advice that it would have as one, after that on how to settle it.
func adviseOnDoubts(a *Account, p *sites.Process) {
	for i := range a.Found {
		o := &a.Found[i]
		isOfSites := o.Rule == Growth && len(o.Sites) > 0 && o.Unexplained == nil
		if o.Verdict != verdict.Undecided || !isOfSites || o.Unconfirmed || o.Cache != "" {
			continue
		}
		settling := o.Advice
		adviseOnLeak(o, a.Kind, p)
		if o.Stack() == stacks.None {
			o.Advice = adviceWithoutCalls(p)
		}
		o.Advice = settling + " If it is a leak: " + o.Advice
	}
}

// hidingInterpreter names the interpreter that hides the user's code in a stack, if one does.
func hidingInterpreter(stack *stacks.Stack) string {
	if stack.HasLine() || slices.ContainsFunc(stack.Frames, stacks.Frame.IsPython) {
		return ""
	}
	for _, frame := range stack.Frames {
		if library := frame.KnownLibrary(); library != nil && library.Role == middleware.Interpreter {
			return cmp.Or(library.Name, middleware.Python)
		}
	}
	return ""
}
