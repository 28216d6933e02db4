package ebpf

import (
	"cmp"
	"time"

	"github.com/mrtrace/mrtrace/internal/record/code"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/record/probes"
)

// Each process's own probes on a file add to the cost of every call, and to the time that removing them takes. So many
// processes share one set, which is in all the machine's processes that map the file. The programs ignore the others.

// mostOwnProbes is how many processes get their own on one file, where the kernel removes them together.
const mostOwnProbes = 16

// sharedProbes are those on a target in every process.
type sharedProbes struct {
	probes bpf.Probes
	plans  []probes.Plan
	errs   map[*probes.Plan]error
	since  time.Duration // an uptime
}

func (t *target) isSharedSince(uptime time.Duration) bool {
	return t.shared != nil && t.shared.since < uptime
}

// areOwn reports whether a forked child would lack some of a process's probes.
func (s *probeState) areOwn() bool {
	for t, placed := range s.placements {
		if !t.isAllocator && placed.isOwn {
			return true
		}
	}
	return false
}

// isCrowded reports whether one more process's own probes would be too many.
func (pl *placer) isCrowded(t *target) bool {
	if pl.programs.HasMulti() {
		return t.owners >= mostOwnProbes && !isUnderADebugger(t.module)
	}
	// A killed mrtrace can't end before each is out, and a scheduler takes a node for broken if that is long.
	return t.owners > 0 || t.hasHadOwner && pl.programs.Backlog() > 0
}

// share replaces the own probes of all processes on a target.
func (pl *placer) share(t *target) {
	returnProbes := entry.Prefer
	if pl.avoidReturnProbes { // any process may be under seccomp
		returnProbes = entry.Forbid
	}
	shared := &sharedProbes{plans: t.plansFor(returnProbes), errs: map[*probes.Plan]error{}}
	var safe []*probes.Plan
	for i := range shared.plans {
		if plan := &shared.plans[i]; plan.Err == nil {
			safe = append(safe, plan)
		}
	}
	var errs []error
	shared.probes, errs = pl.placeInFile(t.module, safe, bpf.Everywhere, bpf.Everywhere)
	for i, plan := range safe {
		shared.errs[plan] = errs[i]
	}
	shared.since = bpf.Now()
	t.shared = shared
	pl.shared[t] = true
	pl.debuggers.lookSoon() // the probes are in theirs too

	for p := range pl.processes.all() {
		// Those that were placed in another way may cover more.
		if placed := p.probes.placements[t]; placed != nil && p.probes.returnProbes == returnProbes {
			pl.programs.Remove(placed.disown(t))
		}
	}
}

// confirm is placePlans for a process that needs no probes of its own.
func (s *sharedProbes) confirm(
	p *process, in code.Segment, plans []probes.Plan, placed *placement,
) map[*probes.Plan]error {
	memory := p.Thread.Memory()
	defer memory.Close()
	problems := map[*probes.Plan]error{}
	for i := range plans {
		plan := &plans[i]
		if err := cmp.Or(plan.Err, s.errs[plan]); err != nil {
			problems[plan] = err
		} else if err := placed.confirm(memory, in, plan); err != nil {
			problems[plan] = err
		}
	}
	return problems
}

// disown takes a placement's own probes from it.
func (placed *placement) disown(t *target) bpf.Probes {
	if placed.isOwn {
		t.owners--
	}
	own := placed.probes
	placed.probes = bpf.Probes{}
	placed.isOwn = false
	return own
}

// unshareIdle removes the shared probes that no process of the job needs, unless the kernel is behind with others.
func (pl *placer) unshareIdle() {
	for t := range pl.shared {
		isNeeded := pl.programs.Backlog() > 0
		for p := range pl.processes.all() {
			isNeeded = isNeeded || p.probes.placements[t] != nil
		}
		if !isNeeded {
			pl.unshare(t)
		}
	}
}

func (pl *placer) unshare(t *target) {
	pl.programs.Remove(t.shared.probes)
	t.shared = nil
	delete(pl.shared, t)
}
