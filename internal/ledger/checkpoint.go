package ledger

import (
	"cmp"
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Checkpoint writes the start of a new trace that rebuilds this ledger
// without the events that led to it. Write must not keep an Event.
func (l *Ledger) Checkpoint(write func(trace.Record)) {
	l.writeStart(write)
	// Sorting is much faster within a process, and only imports and their exports need one order across them.
	var peers []*Process
	for _, p := range l.Processes[1:] {
		if p.writeHostMemory(write); p.Accounts[trace.KindCUDAIPC] != nil || p.Accounts[trace.KindCUDAVMM] != nil {
			peers = append(peers, p)
		} else {
			writeCallsInForce([]*Process{p}, write)
		}
	}
	writeCallsInForce(peers, write)
	l.writeEnd(write, func(_ *Process, site *Site) *trace.SiteTotals { return &site.SiteTotals })
}

// Brief is a Checkpoint that gives the same report and can't be continued.
// It has the sums that a report needs in place of the objects, but for imports.
func (l *Ledger) Brief(write func(trace.Record)) {
	l.writeStart(write)
	for _, p := range l.Processes[1:] {
		for _, a := range p.sortedAccounts() {
			if a.writeCoverage(write); a.Kind != trace.KindCUDAIPC && a.Kind != trace.KindCUDAVMM {
				continue
			}
			for _, o := range selected(a.Objects(), func(o *Object) bool { return o.Has(trace.FlagImported) }) {
				write(&trace.Event{
					Op: trace.OpAcquire, Process: p.ID, Kind: o.Kind, Flags: trace.FlagImported, Stack: o.Stack, Device: o.Device, Handle: o.Handle, Length: o.Length,
				})
			}
		}
	}
	l.writeEnd(write, func(p *Process, site *Site) *trace.SiteTotals {
		totals := site.SiteTotals
		if site.onsets != nil {
			totals.Lasting, totals.LastingSince = site.LastingBy(l.End(p))
		}
		return &totals
	})
}

func (l *Ledger) writeStart(write func(trace.Record)) {
	write(l.Header)
	l.writeDefinitions(write)
	for _, p := range l.Processes[1:] {
		p.writeLifecycle(write)
	}
}

func (l *Ledger) writeEnd(write func(trace.Record), totalsOf func(*Process, *Site) *trace.SiteTotals) {
	write(new(l.UnplacedLoss()))
	if l.GPU != nil {
		write(l.GPU)
	}
	for _, p := range l.Processes[1:] {
		if p.Exit != nil {
			write(p.Exit)
		}
	}
	write(&trace.Checkpoint{Time: l.Now})
	for _, p := range l.Processes[1:] {
		for _, a := range p.sortedAccounts() {
			write(&a.Totals)
			for _, site := range a.allSites() {
				write(totalsOf(p, site))
			}
		}
		p.Samples.write(trace.SampleHistory{Process: p.ID}, write)
	}
	l.writeSamples(write)
}

// writeCallsInForce writes the events that make what is live again.
// It makes each object's as it goes, as all at once would be large.
func writeCallsInForce(processes []*Process, write func(trace.Record)) {
	// With the order beside each, sorting seldom has to look at an object.
	type ordered struct {
		order uint64
		*Object
	}
	var objects []ordered
	for _, p := range processes {
		for _, context := range slices.SortedFunc(maps.Values(p.contexts), func(a, b *trace.Event) int {
			return cmp.Or(cmp.Compare(a.Handle, b.Handle), cmp.Compare(a.Flags, b.Flags))
		}) {
			write(context)
		}
		for _, a := range p.sortedAccounts() {
			for _, handle := range slices.Sorted(maps.Keys(a.views)) {
				write(a.views[handle])
			}
			objects = slices.Grow(objects, a.objects.count+a.adopted.count)
			for o := range a.Objects() {
				objects = append(objects, ordered{o.round()*uint64(longestTrace+1) + uint64(o.Time), o})
			}
		}
	}
	slices.SortFunc(objects, func(a, b ordered) int {
		if a.order != b.order {
			return cmp.Compare(a.order, b.order)
		}
		return oldestFirst(a.Object, b.Object)
	})
	var e trace.Event
	for _, o := range objects {
		e = o.event()
		if write(&e); o.ties != nil {
			o.writeUses(write)
		}
	}
}

// round orders the objects of a checkpoint, so that each finds what it had found.
func (o *Object) round() uint64 {
	const onHost, allocation, imported, buffer, dependent, duplicate = 0, 1, 2, 3, 4, 5
	switch {
	case o.Condition == trace.Duplicate:
		return duplicate
	case o.Has(trace.FlagImported):
		return imported
	case o.Kind == trace.KindDMABuf:
		return buffer
	case !o.usesAddresses():
		return allocation
	case o.ties != nil:
		return dependent
	}
	return onHost
}

// writeUses writes the calls on an object that are still in force.
func (o *Object) writeUses(write func(trace.Record)) {
	s := o.readSharing()
	for _, fd := range slices.Sorted(slices.Values(s.descriptors)) {
		// An export with no token only holds the object open.
		write(&trace.Event{
			Op: trace.OpExport, Flags: trace.FlagDescriptor, Time: o.Time, Process: o.account.Process, Kind: o.Kind, Handle: o.Handle, Descriptor: int32(fd),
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

func (l *Ledger) writeDefinitions(write func(trace.Record)) {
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
}

func (p *Process) writeLifecycle(write func(trace.Record)) {
	write(&p.Process)
	for _, library := range p.Libraries {
		write(&library)
	}
	for _, gap := range p.Gaps {
		write(&gap)
	}
	if p.Lost.Total() > 0 {
		write(&trace.Loss{Process: p.ID, Calls: p.Lost.Calls, Syscalls: p.Lost.Syscalls})
	}
	for _, sample := range p.MallocSamples {
		write(sample)
	}
	if p.HeapWindow != nil {
		write(p.HeapWindow)
	}
}

func (l *Ledger) restore(record trace.Record) error {
	switch r := record.(type) {
	case *trace.Checkpoint:
		l.Discarded = r.Time
		return l.advance(r.Time)
	case *trace.Totals:
		if slices.ContainsFunc(r.Failures, func(f trace.Failure) bool { return !l.definesAll(&f) }) ||
			slices.ContainsFunc(r.GPUPeaks, func(peak trace.GPUPeak) bool { return !defined(l.Devices, peak.Device) }) {
			return errReference
		}
		if !l.inOrder(r.UnknownHistory) || !l.inOrder(r.HeapHistory) {
			return errTime
		}
		return l.update(r.Process, 0, func(p *Process) { p.account(r.Kind).Totals = *r })
	case *trace.SiteTotals:
		if !defined(l.Stacks, r.Stack) || !defined(l.Stacks, r.Other) || !defined(l.Stacks, r.Backing) || !defined(l.Devices, r.Device) {
			return errReference
		}
		if !l.inOrder(r.History) || !l.inOrder(r.Resident) {
			return errTime
		}
		return l.update(r.Process, 0, func(p *Process) {
			a := p.account(r.Kind)
			site := a.site(siteKey{r.Stack, r.Device, r.Other, r.Flags, uint32(r.Condition)})
			site.SiteTotals, site.peaks = *r, a.peaks
		})
	case *trace.SampleHistory:
		if !l.inOrder(r.History) {
			return errTime
		}
		samples, err := l.samplesOf(r.Process, scope{r.Cgroup, r.Device})
		if err == nil {
			samples[r.Metric] = r.History
		}
		return err
	}
	return nil
}

func (l *Ledger) inOrder(h History) bool {
	for i, bucket := range h {
		if bucket.From < 0 || bucket.To < bucket.From || bucket.To > l.Now || i > 0 && bucket.From < h[i-1].To {
			return false
		}
	}
	return true
}
