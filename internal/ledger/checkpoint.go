package ledger

import (
	"cmp"
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Checkpoint writes the start of a new trace that rebuilds this ledger without the events that
// led to it. One state always gives the same records. Write must not keep an Event, nor change any record.
func (l *Ledger) Checkpoint(write func(trace.Record)) {
	l.writeStart(write)
	// Sorting is much faster within a process, and only imports and their exports need one order across them.
	var peers []*Process
	for _, p := range l.Processes[1:] {
		p.writeHostMemory(write)
		if p.mayShareMemory() {
			peers = append(peers, p)
		} else {
			writeCallsInForce([]*Process{p}, write)
		}
	}
	writeCallsInForce(peers, write)
	l.writeEnd(write, (*Account).writeSites)
}

func (a *Account) writeSites(write func(trace.Record)) {
	for _, site := range a.allSites() {
		write(&site.SiteTotals)
	}
}

// Brief is a Checkpoint that gives the same report and can't be continued.
// It has the sums that a report needs in place of the objects, but for imports.
func (l *Ledger) Brief(write func(trace.Record)) {
	l.writeStart(write)
	for _, p := range l.Processes[1:] {
		for a := range p.accounts {
			a.writeCoverage(write)
			if a.Kind.Has(trace.SharedByHandle) {
				a.writeImports(write)
			}
		}
	}
	l.writeEnd(write, (*Account).writeSitesWithSums)
}

func (a *Account) writeSitesWithSums(write func(trace.Record)) {
	end := a.process.ledger.End(a.process)
	living := a.livingCohorts(func(o *Object) bool { return !o.isImported() }) // which have their events
	for _, site := range a.allSites() {
		totals := site.SiteTotals
		totals.Living = living[site]
		if site.onsets != nil {
			totals.Lasting, totals.LastingSince = site.LastingBy(end)
		}
		write(&totals)
	}
}

func (p *Process) mayShareMemory() bool {
	for a := range p.accounts {
		if a.Kind.Has(trace.SharedByHandle) {
			return true
		}
	}
	return false
}

// writeStart writes all that events can refer to.
func (l *Ledger) writeStart(write func(trace.Record)) {
	write(l.Header)
	for _, device := range l.Devices[1:] {
		write(&device)
	}
	for _, cgroup := range l.Cgroups[1:] {
		write(&cgroup)
	}
	for _, module := range l.Modules[1:] {
		write(&module)
	}
	for i, location := range l.Locations[1:] {
		write(&location.Location)
		if len(location.Lines) > 0 {
			write(&trace.Symbol{Location: trace.ID(i + 1), Lines: location.Lines})
		}
	}
	for _, stack := range l.Stacks[1:] {
		write(&stack)
	}
	for _, p := range l.Processes[1:] {
		p.writeLifecycle(write)
	}
}

// writeLifecycle leaves out the Exit, which has to follow the process's events.
func (p *Process) writeLifecycle(write func(trace.Record)) {
	write(&p.Process)
	for _, library := range p.Libraries {
		write(&library)
	}
	for _, gap := range p.Gaps {
		write(&gap)
	}
	for _, unwatched := range p.Unwatched {
		write(&unwatched)
	}
	if p.Lost.Total() > 0 {
		write(&trace.Loss{Process: p.ID, Calls: p.Lost.Calls, Syscalls: p.Lost.Syscalls, Samples: p.Lost.Samples})
	}
	for _, sample := range p.MallocSamples {
		write(sample)
	}
	if p.HeapWindow != nil {
		write(p.HeapWindow)
	}
	if p.PageFaults != nil {
		write(p.PageFaults)
	}
	if p.Preloaded != nil {
		write(p.Preloaded)
	}
	if p.IsWrapped {
		write(&trace.Wrapped{Process: p.ID})
	}
}

// writeEnd writes the exits, the Checkpoint record, and the totals that follow it.
func (l *Ledger) writeEnd(write func(trace.Record), writeSites func(*Account, func(trace.Record))) {
	write(new(l.UnplacedLoss()))
	if l.GPU != nil {
		write(l.GPU)
	}
	for _, p := range l.Processes[1:] {
		if p.Exit != nil {
			write(p.Exit)
		}
	}
	write(&trace.Checkpoint{Time: l.Now, HasLifetimes: !l.LacksLifetimes})
	for _, p := range l.Processes[1:] {
		for a := range p.accounts {
			write(&a.Totals)
			writeSites(a, write)
		}
		p.Samples.write(trace.SampleHistory{Process: p.ID}, write)
	}
	l.writeSamples(write)
}

// writeImports writes as much of each import as a report needs.
func (a *Account) writeImports(write func(trace.Record)) {
	for _, o := range oldestMatching(a.Objects(), (*Object).isImported) {
		write(&trace.Event{
			Op:      trace.OpAcquire,
			Time:    o.Time,
			Process: a.Process,
			Kind:    o.Kind,
			Flags:   trace.FlagImported,
			Stack:   o.Stack,
			Device:  o.Device,
			Handle:  o.Handle,
			Length:  o.Length,
		})
	}
}

// writeCallsInForce writes the events that make what is live again.
// It makes each object's as it goes, as all at once would be large.
func writeCallsInForce(processes []*Process, write func(trace.Record)) {
	for _, p := range processes {
		p.writeContextsAndViews(write)
	}
	var e trace.Event
	for _, o := range inReplayOrder(processes) {
		e = o.event()
		write(&e)
		if o.hasSharing() {
			o.writeSharing(write)
		}
	}
}

func (p *Process) writeContextsAndViews(write func(trace.Record)) {
	contexts := slices.SortedFunc(maps.Values(p.contexts), func(a, b *trace.Event) int {
		return cmp.Or(cmp.Compare(a.Handle, b.Handle), cmp.Compare(a.Flags, b.Flags))
	})
	for _, context := range contexts {
		write(context)
	}
	for a := range p.accounts {
		for _, handle := range slices.Sorted(maps.Keys(a.views)) {
			write(a.views[handle])
		}
	}
}

// writeSharing writes the calls on an object that are still in force.
func (o *Object) writeSharing(write func(trace.Record)) {
	s := o.links.sharing
	for _, fd := range slices.Sorted(slices.Values(s.descriptors)) {
		// An export with no token only holds the object open.
		write(&trace.Event{
			Op:         trace.OpExport,
			Flags:      trace.FlagDescriptor,
			Time:       o.Time,
			Process:    o.account.Process,
			Kind:       o.Kind,
			Handle:     o.Handle,
			Descriptor: int32(fd),
		})
	}
	for _, mapping := range s.mappings {
		write(&mapping)
	}
	for _, export := range s.exports {
		export.Flags &^= trace.FlagDescriptor
		write(&export)
	}
}

// A checkpoint has its objects in rounds, so that each finds what it had found when it was made.
const (
	onHostRound     = iota // borrowers of host memory, which must not find an allocation that came later
	allocationRound        // and all plain objects
	importRound
	dmaBufRound
	dependentRound // borrowers of any of those
	duplicateRound
)

func (o *Object) round() uint64 {
	switch {
	case o.Condition == trace.Duplicate:
		return duplicateRound
	case o.isImported():
		return importRound
	case o.isDMABuf():
		return dmaBufRound
	case !o.borrowsAddresses():
		return allocationRound
	case o.links != nil:
		return dependentRound
	}
	return onHostRound
}

// orderedObject has its round and time beside it as one number, so that sorting seldom has to look at an object.
type orderedObject struct {
	order uint64
	*Object
}

// inReplayOrder returns the processes' objects by round, and in a round oldest first.
func inReplayOrder(processes []*Process) []orderedObject {
	var objects []orderedObject
	for _, p := range processes {
		for a := range p.accounts {
			objects = slices.Grow(objects, a.objects.count+a.adopted.count)
			for o := range a.Objects() {
				order := o.round()*uint64(longestTrace+1) + uint64(o.Time)
				objects = append(objects, orderedObject{order, o})
			}
		}
	}
	slices.SortFunc(objects, func(a, b orderedObject) int {
		if a.order != b.order {
			return cmp.Compare(a.order, b.order)
		}
		return oldestFirst(a.Object, b.Object)
	})
	return objects
}
