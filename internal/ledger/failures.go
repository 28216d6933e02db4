package ledger

import (
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

const (
	maxFailures = 256 // distinct ones; Failed still counts all
	maxOpen     = 16
	maxReleases = 32
	// RetryTime is how soon a failed acquire has to succeed, to count as retried.
	RetryTime = 10 * time.Second
)

// failureState is what it takes to explain a failure beyond the Totals.
type failureState struct {
	inDomain map[uint64]map[trace.ID]trace.Amount // by stack; kept from the first busy domain on
	released []pastRelease                        // the latest, as a ring
	releases int
}

type pastRelease struct {
	handle uint64
	stack  trace.ID
}

func releases(op trace.Op) bool {
	return op == trace.OpRelease || op == trace.OpCloseDomain || op == trace.OpUnimport || op == trace.OpUnmap
}

// subjectOf is what a retry has in common with the call that failed.
func subjectOf(e *trace.Event) (subject, length uint64) {
	switch {
	case e.Op == trace.OpUnmap:
		return e.Address, 0
	case releases(e.Op):
		return e.Handle, 0
	case e.Kind == trace.KindMR || e.Kind == trace.KindGDR || e.Has(trace.FlagRegistered):
		return e.Address, e.Length
	}
	return 0, e.Length
}

func (a *Account) fail(e *trace.Event) {
	a.Failed++
	isTest := e.Has(trace.FlagDMABuf) && e.Descriptor < 0 || e.Has(trace.FlagOnDemand) && e.Address == 0
	i := slices.IndexFunc(a.Failures, func(f trace.Failure) bool { return f.Stack == e.Stack && f.Error == e.Error && f.IsTest == isTest })
	if i < 0 && len(a.Failures) == maxFailures {
		return
	} else if i < 0 {
		i, a.Failures = len(a.Failures), append(a.Failures, trace.Failure{Stack: e.Stack, Op: e.Op, Error: e.Error, IsTest: isTest})
	}
	f := &a.Failures[i]
	f.Count++
	f.Time, f.Flags, f.Device, f.Length, f.Held = e.Time, e.Flags, e.Device, e.Length, a.Live
	if isTest || e.Op != trace.OpAcquire && !releases(e.Op) {
		return
	}

	subject, length := subjectOf(e)
	if j := slices.IndexFunc(f.Open, func(o trace.OpenFailure) bool { return o.Subject == subject && o.Length == length }); j >= 0 {
		f.Open[j].Time = e.Time
		if f.Open[j].Count++; releases(e.Op) {
			return // the same object again
		}
	} else {
		f.Open = append(f.Open[max(len(f.Open)-maxOpen+1, 0):], trace.OpenFailure{Time: e.Time, Subject: subject, Length: length, Count: 1})
	}
	switch e.Op {
	case trace.OpAcquire:
		a.explainAcquire(f, e)
	case trace.OpCloseDomain:
		a.listBlockers(f, e.Domain)
	default:
		a.explainRelease(f, e)
	}
}

func (a *Account) explainAcquire(f *trace.Failure, e *trace.Event) {
	p := a.process
	f.Bytes += e.Bytes()
	if under := p.allocationAt(e.Address); under != nil && under.Kind != trace.KindCUDAPinned && !under.Has(trace.FlagHost) {
		f.Flags |= trace.FlagOnGPU
	}
	f.Readings = f.Readings[:0]
	read := func(samples Samples, metrics ...trace.Metric) {
		for _, metric := range metrics {
			if value, sampled := samples.Latest(metric); sampled {
				f.Readings = append(f.Readings, trace.Reading{Metric: metric, Value: value})
			}
		}
	}
	read(p.Samples, trace.MetricPinned, trace.MetricMemlockLimit, trace.MetricMappings, trace.MetricAddressSpace,
		trace.MetricAddressSpaceLimit, trace.MetricGPUHeadroom, trace.MetricGPULimit)
	if e.Device != 0 {
		read(p.ledger.DeviceSamples(e.Device), trace.MetricRegions)
	}
}

func (a *Account) explainRelease(f *trace.Failure, e *trace.Event) {
	object := a.holderOf(e).find(e)
	if f.WasLive, f.Other = object != nil, 0; f.WasLive {
		f.Bytes, f.Other = f.Bytes+object.Bytes(), object.Stack
		return
	}
	for i := 1; i <= len(a.released); i++ {
		if earlier := a.released[(a.releases-i)%maxReleases]; earlier.handle == e.Handle {
			f.Other, f.Open[len(f.Open)-1].WasReleased = earlier.stack, true
			return
		}
	}
}

func (a *Account) noteRelease(o *Object, by *trace.Event) {
	if by.Op == trace.OpRelease && by.Stack != 0 {
		if release := (pastRelease{o.Handle, by.Stack}); len(a.released) < maxReleases {
			a.released = append(a.released, release)
		} else {
			a.released[a.releases%maxReleases] = release
		}
		a.releases++
	}
}

func (a *Account) listBlockers(f *trace.Failure, domain uint64) {
	if a.inDomain == nil {
		a.inDomain = map[uint64]map[trace.ID]trace.Amount{}
		for object := range a.Objects() {
			a.countInDomain(object, 1)
		}
	}
	for _, stack := range slices.Sorted(maps.Keys(a.inDomain[domain])) {
		i := slices.IndexFunc(f.Blockers, func(b trace.StackAmount) bool { return b.Stack == stack })
		if i < 0 {
			i, f.Blockers = len(f.Blockers), append(f.Blockers, trace.StackAmount{Stack: stack})
		}
		f.Blockers[i].Amount = f.Blockers[i].Amount.Plus(a.inDomain[domain][stack])
	}
}

func (a *Account) countInDomain(o *Object, by int64) {
	if a.inDomain == nil {
		return
	}
	if a.inDomain[o.Domain] == nil {
		a.inDomain[o.Domain] = map[trace.ID]trace.Amount{}
	}
	stacks := a.inDomain[o.Domain]
	if stacks[o.Stack] = stacks[o.Stack].Plus(trace.Amount{Count: by, Bytes: by * o.Bytes()}); stacks[o.Stack].Count == 0 {
		delete(stacks, o.Stack)
	}
	if len(stacks) == 0 {
		delete(a.inDomain, o.Domain)
	}
}

// makeGood closes the failures that a successful call is a retry of.
func (a *Account) makeGood(e *trace.Event) {
	for i := range a.Failures {
		f := &a.Failures[i]
		if f.Op != e.Op || len(f.Open) == 0 {
			continue
		}
		subject, length := subjectOf(e)
		f.Open = slices.DeleteFunc(f.Open, func(o trace.OpenFailure) bool {
			if f.Op == trace.OpAcquire && e.Time-o.Time > RetryTime {
				return true
			}
			// A second release of a handle is not undone by that of the handle's next owner.
			if o.Subject != subject || o.Length != length || o.WasReleased {
				return false
			}
			f.MadeGood += o.Count
			return true
		})
		if len(f.Open) == 0 {
			f.Open = nil
		}
	}
}

func (l *Ledger) definesAll(f *trace.Failure) bool {
	return defined(l.Stacks, f.Stack) && defined(l.Stacks, f.Other) && defined(l.Devices, f.Device) &&
		!slices.ContainsFunc(f.Blockers, func(b trace.StackAmount) bool { return !defined(l.Stacks, b.Stack) })
}
