package ledger

import (
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Process is one program image and what it holds. Callers only read the fields.
type Process struct {
	trace.Process
	ID            trace.ID
	Exit          *trace.Exit // nil while it lives
	Libraries     []trace.Library
	Gaps          []trace.Gap
	Unwatched     []trace.Unwatched
	Lost          trace.Loss
	MallocSamples []*trace.MallocSample
	HeapWindow    *trace.HeapWindow
	PageFaults    *trace.PageFaults
	Preloaded     *trace.Preloaded        // nil unless the preloaded library samples its heap
	IsWrapped     bool                    // the library records its calls, in place of probes
	Accounts      map[trace.Kind]*Account // of the kinds that some record has named
	Samples       Samples

	ledger *Ledger
	byKind []*Account // the same as Accounts, but quicker and in order; it has nil for the others

	host        hostMemory
	allocations ranges[*Object] // CUDA memory, by address
	dangling    overlapIndex    // the objects that stand on memory that was freed
	contexts    map[contextKey]*trace.Event
	descriptors map[uint64]*Object // the object that each descriptor holds
	earlyCloses map[uint64]int     // by descriptor; see closeEarly
}

func (l *Ledger) addProcess(r *trace.Process) error {
	if !defined(l.Processes, r.Parent) {
		return errReference
	}
	p := &Process{Process: *r, ID: trace.ID(len(l.Processes)), Samples: Samples{}, ledger: l}
	if r.Forked && r.Parent != 0 {
		p.host.inherit(&l.Processes[r.Parent].host)
		p.IsWrapped = l.Processes[r.Parent].IsWrapped
	}
	l.Processes = append(l.Processes, p)
	return l.advance(r.Time)
}

// Watches reports whether the trace has the process's objects of a kind.
func (p *Process) Watches(kind trace.Kind) bool {
	return slices.Contains(p.ledger.Header.Probed, kind) || p.IsWrapped && kind.Info().Name != ""
}

// account returns the account of a kind, which it opens if need be.
func (p *Process) account(kind trace.Kind) *Account {
	if int(kind) < len(p.byKind) && p.byKind[kind] != nil {
		return p.byKind[kind]
	}
	return p.openAccount(kind)
}

func (p *Process) openAccount(kind trace.Kind) *Account {
	a := &Account{Totals: trace.Totals{Process: p.ID, Kind: kind}, process: p}
	if missing := int(kind) + 1 - len(p.byKind); missing > 0 {
		p.byKind = append(p.byKind, make([]*Account, missing)...)
	}
	p.byKind[kind] = a
	put(&p.Accounts, kind, a)
	return a
}

// accounts yields the accounts in the order of their kinds.
func (p *Process) accounts(yield func(*Account) bool) {
	for _, a := range p.byKind {
		if a != nil && !yield(a) {
			return
		}
	}
}

// end leaves what the process held in its accounts, as that is what is reported.
// A job can start tens of thousands of processes, so the rest is let go.
func (p *Process) end(exit *trace.Exit) {
	p.Exit = exit
	p.dangling = overlapIndex{}
	p.earlyCloses = nil
	for a := range p.accounts {
		a.leavePeers(exit)
		if a.IsSampled() || isHostMapping(a.Kind) {
			a.foldLiving()
		}
		a.dropIndexes()
		a.HeapHistory = p.trimmed(a.HeapHistory)
		for _, site := range a.sites {
			site.History = p.trimmed(site.History)
		}
	}
	p.host = hostMemory{}
	for metric, history := range p.Samples {
		p.Samples[metric] = p.trimmed(history)
	}
}

// leavePeers cuts the links between an ended process's objects and those of other processes.
func (a *Account) leavePeers(exit *trace.Exit) {
	for o := range a.Objects() {
		if backing := o.backing(); backing != nil && backing.account.process != a.process {
			o.leaveBacking()
		}
	}
	for _, o := range oldestMatching(a.Objects(), (*Object).hasSharing) {
		o.endExports(exit.Time)
	}
}

// dropIndexes lets go of what only further events would need.
func (a *Account) dropIndexes() {
	a.copies = copyCounts{}
	a.failureState = failureState{}
	a.byStack = table[*Site]{}
	for o := range a.Objects() {
		o.slot = noSlot
		o.isCounted = false
	}
	if a.objects.count == 0 {
		a.objects = table[*Object]{}
		a.devices = nil
		a.recentDevice = nil
	}
	for _, site := range a.sites {
		clear(site.groups[:])
	}
}

// trimmed gives up a history's spare room. With few processes that is not worth a copy.
func (p *Process) trimmed(history History) History {
	const fewProcesses = 16
	if p.ID <= fewProcesses {
		return history
	}
	return slices.Clone(history)
}
