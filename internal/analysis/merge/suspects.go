package merge

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
)

// A suspect is an unconfirmed observation: its stack only found a heap or an arena full.

// confirmation is the way to settle a suspect.
type confirmation struct {
	// command has no text of the job's, so that it is safe to paste. "..." stands for the job's command.
	command string
	reason  string // a sentence that says why that shows more
}

// confirmationOf chooses the cheapest way of tracing that sees what this trace did not.
func confirmationOf(at location, o *rules.Observation) confirmation {
	site := o.Heaviest()
	isPythons := func(f stacks.Frame) bool { return f.Library == "Python" || strings.HasPrefix(f.Function, "_Py") }
	isArena := site != nil && site.IsInterpreters() && slices.ContainsFunc(site.Stack.Frames, isPythons)
	// The library that did reach Python can't have seen inside its arenas.
	isLibraryOfNoUse := hasOwnAllocator(o.Stack().Info) ||
		at.header.Preload && (at.heapMethod != rules.MethodPreload || !isArena)

	const (
		arenaReason = "Python keeps its small objects in arenas, unless it is told to use malloc. "
		runReason   = "Under run, the preloaded library follows sampled blocks to their release."
		heapReason  = "The preloaded library does not see these blocks, and --heap probes every call of malloc."
	)
	c := confirmation{command: "mrtrace run -- ...", reason: runReason}
	if isLibraryOfNoUse {
		c = confirmation{command: fmt.Sprintf("mrtrace run %s -- ...", heapWindowFlags(o)), reason: heapReason}
	}
	switch {
	case isArena:
		c.command = "PYTHONMALLOC=malloc " + c.command
		c.reason = arenaReason + c.reason
	case isLibraryOfNoUse && at.header.Attached:
		c.command = fmt.Sprintf("mrtrace attach --heap=%v -p %d", heapWindow, at.entry.PID)
	}
	return c
}

// heapWindow is long enough for a verdict on a job whose steps take a few seconds.
const heapWindow = 30 * time.Second

// heapWindowFlags start the window where the growth began.
func heapWindowFlags(o *rules.Observation) string {
	flags := fmt.Sprintf("--heap=%v", heapWindow)
	if o.Trend != nil && o.Trend.From >= time.Second {
		flags += fmt.Sprintf(" --heap-after=%v", o.Trend.From.Truncate(time.Second))
	}
	return flags
}

// adviceOnSuspect takes the place of any advice that would blame the stack.
func adviceOnSuspect(o *rules.Observation, c confirmation) string {
	advice := "This stack may be innocent, so change nothing there yet. " + c.reason
	if o.Verdict == verdict.Leak || len(o.Sites) == 0 {
		return advice
	}
	return strings.TrimSpace(o.Advice + " " + advice)
}

// allocatorFrames are those between a stack's site and its system call.
func allocatorFrames(stack *stacks.Info) []stacks.Frame {
	if stack.Allocation < 0 {
		return stack.Frames
	}
	return stack.Frames[:stack.Allocation]
}

// mallocFunctions are on the way from malloc to the kernel. Their names lack the C library's prefixes.
var mallocFunctions = []string{"malloc", "calloc", "realloc", "sysmalloc", "sbrk"}

func isMalloc(f stacks.Frame) bool {
	name := strings.TrimPrefix(strings.TrimLeft(f.Function, "_"), "libc_")
	return slices.Contains(mallocFunctions, name)
}

// hasOwnAllocator reports whether malloc is in the executable, where no preloaded library comes before it.
func hasOwnAllocator(stack *stacks.Info) bool {
	return slices.ContainsFunc(allocatorFrames(stack), func(f stacks.Frame) bool {
		isInExecutable := f.Module != "" && !strings.Contains(f.Module, ".so")
		return isMalloc(f) && isInExecutable && !f.Inlined
	})
}

// hiddenSuspect returns a suspect that was found and is not among those that are reported, or nil.
func hiddenSuspect(found []rules.Observation, reported []*rules.Observation) *rules.Observation {
	if slices.ContainsFunc(reported, func(o *rules.Observation) bool { return o.Unconfirmed }) {
		return nil
	}
	for i := range found {
		if o := &found[i]; o.Unconfirmed && o.IsSuspect() && !o.IsPartOfAnother {
			return o
		}
	}
	return nil
}
