package ledger

import (
	"cmp"
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Checkpoint writes the start of a new trace that rebuilds this ledger
// without the events that led to it.
func (l *Ledger) Checkpoint(write func(trace.Record)) { l.checkpoint(write, false) }

// Brief is a Checkpoint that gives the same report and can't be continued. It
// leaves out the objects that a report only counts, which are nearly all.
func (l *Ledger) Brief(write func(trace.Record)) { l.checkpoint(write, true) }

func (l *Ledger) checkpoint(write func(trace.Record), brief bool) {
	write(l.Header)
	l.writeDefinitions(write)

	var calls []trace.Event
	for _, p := range l.Processes[1:] {
		p.writeLifecycle(write)
		calls = p.appendCallsInForce(calls, brief)
	}
	for _, p := range l.Processes[1:] {
		if !brief {
			p.writeHostMemory(write)
		}
	}
	slices.SortStableFunc(calls, func(a, b trace.Event) int { return cmp.Compare(a.Time, b.Time) })
	for i := range calls {
		write(&calls[i])
	}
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
		p.writeTotals(write)
	}
	l.writeSamples(write)
}

// appendCallsInForce adds the events that make what is live again.
func (p *Process) appendCallsInForce(calls []trace.Event, brief bool) []trace.Event {
	for _, context := range p.contexts {
		calls = append(calls, *context)
	}
	for _, a := range p.Accounts {
		for _, view := range a.views {
			calls = append(calls, view.Event)
		}
		for o := range a.Objects() {
			if brief && o.ties == nil && o.Condition == trace.Sound && !o.Has(trace.FlagImported|trace.FlagOnGPU) && !o.hasCopies() {
				continue
			}
			if calls = append(calls, o.Event); o.ties == nil {
				continue
			}
			calls = append(calls, o.ties.mappings...)
			for _, export := range o.ties.exports {
				export.Flags &^= trace.FlagDescriptor
				calls = append(calls, export)
			}
		}
	}
	for fd, o := range p.descriptors {
		// An export with no token only holds the object open.
		calls = append(calls, trace.Event{
			Op: trace.OpExport, Flags: trace.FlagDescriptor, Time: o.Time, Process: p.ID, Kind: o.Kind, Handle: o.Handle, Descriptor: int32(fd),
		})
	}
	return calls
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

func (p *Process) writeTotals(write func(trace.Record)) {
	for _, kind := range slices.Sorted(maps.Keys(p.Accounts)) {
		write(&p.Accounts[kind].Totals)
		for _, site := range p.Accounts[kind].allSites() {
			write(&site.SiteTotals)
		}
	}
	p.Samples.write(trace.SampleHistory{Process: p.ID}, write)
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
			*a.site(siteKey{r.Stack, r.Device, r.Other, r.Condition, r.Flags}) = Site{*r, a.peaks}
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
