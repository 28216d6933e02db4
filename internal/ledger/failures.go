package ledger

import (
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// RetryTime is how soon a failed acquire has to succeed, to count as retried.
const RetryTime = 10 * time.Second

const (
	maxFailures     = 256 // distinct ones in an account; Failed still counts all
	maxOpenFailures = 16  // in each of those
	maxPastReleases = 32
)

// failureState is what it takes to explain a failure beyond the Totals.
type failureState struct {
	inDomain     map[uint64]map[trace.ID]trace.Amount // by domain and stack; kept from the first busy domain on
	pastReleases []pastRelease                        // the latest, as a ring
	releaseCount int                                  // of all that were put in the ring
}

type pastRelease struct {
	handle uint64
	stack  trace.ID
}

// limitMetrics are a process's figures that can explain a failed acquire.
var limitMetrics = []trace.Metric{
	trace.MetricPinned, trace.MetricMemlockLimit, trace.MetricMappings, trace.MetricAddressSpace,
	trace.MetricAddressSpaceLimit, trace.MetricGPUHeadroom, trace.MetricGPULimit,
	trace.MetricBAR1Limit, trace.MetricBAR1Headroom,
}

func isRelease(op trace.Op) bool {
	return op == trace.OpRelease || op == trace.OpCloseDomain || op == trace.OpUnimport || op == trace.OpUnmap
}

// isFeatureTest reports whether a call's arguments could never succeed, and only ask what is supported.
func isFeatureTest(e *trace.Event) bool {
	asksForDMABuf := e.Has(trace.FlagDMABuf) && e.Descriptor < 0
	asksForOnDemand := e.Has(trace.FlagOnDemand) && e.Address == 0
	return asksForDMABuf || asksForOnDemand
}

// subjectOf is what a retry has in common with the call that failed.
func subjectOf(e *trace.Event) (subject, length uint64) {
	kindOnlyRegisters := e.Kind.Has(trace.Registers) && e.Kind.Info().Overlaps == trace.BorrowedHere
	switch {
	case e.Op == trace.OpUnmap:
		return e.Address, 0
	case isRelease(e.Op):
		return e.Handle, 0
	case kindOnlyRegisters || e.Has(trace.FlagRegistered):
		return e.Address, e.Length
	}
	return 0, e.Length
}

func (a *Account) addFailure(e *trace.Event) {
	a.Failed++
	f := a.failureOf(e)
	if f == nil {
		return
	}
	f.Count++
	f.Time = e.Time
	f.Flags = e.Flags
	f.Device = e.Device
	f.Length = e.Length
	f.Held = a.Live

	canBeRetried := e.Op == trace.OpAcquire || isRelease(e.Op)
	if f.IsTest || !canBeRetried {
		return
	}
	isRepeat := addOpenFailure(f, e)
	switch {
	case e.Op == trace.OpAcquire:
		a.explainAcquire(f, e)
	case isRepeat: // it is the same object again, which is explained
	case e.Op == trace.OpCloseDomain:
		for other := range a.process.accounts {
			if other == a || other.Kind.IsVerbsObject() {
				other.listBlockers(f, e.Domain)
			}
		}
	default:
		a.explainRelease(f, e)
	}
}

// failureOf returns the entry that counts a failed call, or nil if there is no room for a new one.
func (a *Account) failureOf(e *trace.Event) *trace.Failure {
	isTest := isFeatureTest(e)
	for i := range a.Failures {
		if f := &a.Failures[i]; f.Stack == e.Stack && f.Error == e.Error && f.IsTest == isTest {
			return f
		}
	}
	if len(a.Failures) == maxFailures {
		return nil
	}
	a.Failures = append(a.Failures, trace.Failure{Stack: e.Stack, Op: e.Op, Error: e.Error, IsTest: isTest})
	return &a.Failures[len(a.Failures)-1]
}

// addOpenFailure notes a call that waits for a retry, and reports whether the same was waiting already.
func addOpenFailure(f *trace.Failure, e *trace.Event) (isRepeat bool) {
	subject, length := subjectOf(e)
	for i := range f.Open {
		if open := &f.Open[i]; open.Subject == subject && open.Length == length {
			open.Time = e.Time
			open.Count++
			return true
		}
	}
	f.Open = lastOf(f.Open, maxOpenFailures-1)
	f.Open = append(f.Open, trace.OpenFailure{Time: e.Time, Subject: subject, Length: length, Count: 1})
	return false
}

// lastOf returns at most n items.
func lastOf[T any](items []T, n int) []T { return items[max(len(items)-n, 0):] }

// noteRetry closes the failures that a successful call is a retry of.
func (a *Account) noteRetry(e *trace.Event) {
	for i := range a.Failures {
		if f := &a.Failures[i]; f.Op == e.Op && len(f.Open) > 0 {
			closeRetried(f, e)
		}
	}
}

// closeRetried also forgets the acquires that are too old for a retry.
func closeRetried(f *trace.Failure, e *trace.Event) {
	subject, length := subjectOf(e)
	stillOpen := f.Open[:0]
	for _, open := range f.Open {
		hasExpired := f.Op == trace.OpAcquire && e.Time-open.Time > RetryTime
		// A second release of a handle is not undone by that of the handle's next owner.
		isRetried := open.Subject == subject && open.Length == length && !open.WasReleased
		switch {
		case hasExpired:
		case isRetried:
			f.Retried += open.Count
		default:
			stillOpen = append(stillOpen, open)
		}
	}
	f.Open = stillOpen
	if len(f.Open) == 0 {
		f.Open = nil // as it is after a checkpoint
	}
}

// explainAcquire notes what sort of memory was asked for, and how near the limits were.
func (a *Account) explainAcquire(f *trace.Failure, e *trace.Event) {
	p := a.process
	f.Bytes += e.Bytes()
	if under := p.allocationAt(e.Address); under != nil && under.isGPUMemory() {
		f.Flags |= trace.FlagOnGPU
	}
	f.Readings = p.Samples.appendLatest(f.Readings[:0], limitMetrics...)
	if e.Device != 0 {
		f.Readings = p.ledger.DeviceSamples(e.Device).appendLatest(f.Readings, trace.MetricRegions)
	}
}

// explainRelease notes who made the object or, if it is gone, who released it before.
func (a *Account) explainRelease(f *trace.Failure, e *trace.Event) {
	o := a.accountForRelease(e).find(e)
	f.WasLive = o != nil
	if f.WasLive {
		f.Bytes += o.Bytes()
		f.Other = o.Stack
		return
	}
	f.Other = a.lastReleaser(e.Handle)
	if f.Other != 0 {
		f.Open[len(f.Open)-1].WasReleased = true
	}
}

// lastReleaser returns the stack that released a handle last, or 0 if that was not lately.
func (a *Account) lastReleaser(handle uint64) trace.ID {
	for age := 1; age <= len(a.pastReleases); age++ {
		release := a.pastReleases[(a.releaseCount-age)%maxPastReleases]
		if release.handle == handle {
			return release.stack
		}
	}
	return 0
}

func (a *Account) rememberRelease(o *Object, by *trace.Event) {
	if by.Op != trace.OpRelease || by.Stack == 0 {
		return
	}
	release := pastRelease{o.Handle, by.Stack}
	if len(a.pastReleases) < maxPastReleases {
		a.pastReleases = append(a.pastReleases, release)
	} else {
		a.pastReleases[a.releaseCount%maxPastReleases] = release
	}
	a.releaseCount++
}

// listBlockers adds the account's objects that keep a domain from being closed.
func (a *Account) listBlockers(f *trace.Failure, domain uint64) {
	if a.inDomain == nil {
		a.inDomain = map[uint64]map[trace.ID]trace.Amount{}
		for o := range a.Objects() {
			a.countInDomain(o, 1)
		}
	}
	byStack := a.inDomain[domain]
	for _, stack := range slices.Sorted(maps.Keys(byStack)) {
		i := slices.IndexFunc(f.Blockers, func(b trace.StackAmount) bool { return b.Stack == stack })
		if i < 0 {
			i = len(f.Blockers)
			f.Blockers = append(f.Blockers, trace.StackAmount{Stack: stack})
		}
		f.Blockers[i].Amount = f.Blockers[i].Amount.Plus(byStack[stack])
	}
}

// countInDomain adds an object to its domain with 1, and takes it out with -1, once domains are counted.
func (a *Account) countInDomain(o *Object, sign int64) {
	if a.inDomain == nil {
		return
	}
	byStack := a.inDomain[o.Domain]
	if byStack == nil {
		byStack = map[trace.ID]trace.Amount{}
		a.inDomain[o.Domain] = byStack
	}
	if amount := byStack[o.Stack].Plus(o.signedAmount(sign)); amount.Count != 0 {
		byStack[o.Stack] = amount
		return
	}
	delete(byStack, o.Stack)
	if len(byStack) == 0 {
		delete(a.inDomain, o.Domain)
	}
}
