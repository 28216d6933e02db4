package ebpf

import (
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
	"github.com/mrtrace/mrtrace/internal/record/code"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// target is the functions of a module that get their probes together: either those that are always
// watched, or those of its allocator, which are watched only for a while.
type target struct {
	module      *code.Module
	isAllocator bool
	isGlibc     bool // only for an allocator
	matches     []probes.Match
	problem     error // why the module could not be searched
	plans       map[entry.ReturnProbes][]probes.Plan

	owners      int // processes that have probes of their own on it
	hasHadOwner bool
	shared      *sharedProbes // nil unless there are some
}

// plansFor says where each function's probes go.
func (t *target) plansFor(returnProbes entry.ReturnProbes) []probes.Plan {
	if t.plans == nil {
		t.plans = map[entry.ReturnProbes][]probes.Plan{}
	}
	if t.plans[returnProbes] == nil {
		t.plans[returnProbes] = probes.Plans(t.module.ELF, t.matches, returnProbes)
	}
	return t.plans[returnProbes]
}

// kinds lists the kinds of memory that the functions handle.
func (t *target) kinds() []trace.Kind { return probes.KindsOf(t.matches) }

// mappedTarget is a target, and a segment of a process at which its module is mapped.
type mappedTarget struct {
	*target
	segment code.Segment
}

// targets searches each open module once for functions to probe.
type targets struct {
	byModule map[*code.Module]*moduleTargets
}

type moduleTargets struct {
	watched   target
	allocator *target // nil until it is asked for
	errnoSlot uint64  // as the module has it; 0 unless it is the C library
}

func newTargets() *targets { return &targets{byModule: map[*code.Module]*moduleTargets{}} }

func (ts *targets) of(m *code.Module) *moduleTargets {
	found := ts.byModule[m]
	if found != nil {
		return found
	}
	found = &moduleTargets{watched: target{module: m}}
	if mayProbe(m) {
		found.watched.matches, found.watched.problem = probes.Resolve(m.ELF)
		found.errnoSlot, _ = m.ELF.ErrnoSlot()
	}
	ts.byModule[m] = found
	return found
}

// mayProbe leaves out code that has no file, and the preloaded library, which only passes calls on.
func mayProbe(m *code.Module) bool {
	return m.File != nil && !strings.HasPrefix(m.Name, middleware.OwnLibrary)
}

// forget is for a module that is being closed.
func (ts *targets) forget(m *code.Module) { delete(ts.byModule, m) }

// watchedIn returns the targets of a space that are always watched, and those that could not be searched.
func (ts *targets) watchedIn(space code.Space) (found []mappedTarget) {
	for _, segment := range space {
		if t := &ts.of(segment.Module).watched; len(t.matches) > 0 || t.problem != nil {
			found = append(found, mappedTarget{t, segment})
		}
	}
	return found
}

// allocatorsIn returns the allocators of a space.
func (ts *targets) allocatorsIn(space code.Space) (found []mappedTarget) {
	for _, segment := range space {
		m := ts.of(segment.Module)
		if m.allocator == nil {
			m.allocator = &target{module: segment.Module, isAllocator: true}
			if mayProbe(segment.Module) {
				m.allocator.matches, _ = probes.ResolveAllocator(segment.Module.ELF)
				m.allocator.isGlibc = len(m.allocator.matches) > 0 && probes.IsGlibc(segment.Module.ELF)
			}
		}
		if len(m.allocator.matches) > 0 {
			found = append(found, mappedTarget{m.allocator, segment})
		}
	}
	return found
}

// hasOtherAllocator reports whether a space has one that is not glibc's.
func (ts *targets) hasOtherAllocator(space code.Space) bool {
	return slices.ContainsFunc(ts.allocatorsIn(space), func(t mappedTarget) bool { return !t.isGlibc })
}

// errnoSlotIn returns the address of the slot that says where a process's errno is, or 0.
func (ts *targets) errnoSlotIn(space code.Space) uint64 {
	for _, segment := range slices.Backward(space) {
		if slot := ts.of(segment.Module).errnoSlot; slot != 0 {
			return slot + segment.Bias
		}
	}
	return 0
}

// locate returns the function of a row of the probe table. A record does not say in which
// module it was called, so of several that define it, this is the one that was mapped last.
func (ts *targets) locate(space code.Space, row int) code.Location {
	for _, segment := range slices.Backward(space) {
		m := ts.of(segment.Module)
		matches := m.watched.matches
		if m.allocator != nil {
			matches = slices.Concat(matches, m.allocator.matches)
		}
		for _, match := range matches {
			if match.Row == row {
				function := match.Probe().Name()
				return code.Location{Module: segment.Module, Address: match.Function.Address, Function: function}
			}
		}
	}
	return code.Location{Function: probes.Table[row].Name()}
}
