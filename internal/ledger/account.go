package ledger

import (
	"iter"
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Account is what one process holds of one kind. Callers only read the fields.
type Account struct {
	trace.Totals
	process *Process

	objects table[*Object]          // by handle
	adopted table[*Object]          // those that are older than the probes, by Key
	views   map[uint64]*trace.Event // the OpImport calls in force, by handle
	spare   *Object                 // released, for the next acquire

	sites       map[siteKey]*Site
	byStack     table[*Site] // each stack's first sound site, as that is quicker
	sortedSites []*Site      // nil when it is out of date
	peaks       uint64       // how often a new peak was reached

	liveVariance uint64 // of the live sampled blocks, less varianceShift bits

	lateEnds       []lateEnd
	copies         copyCounts
	onGPU          map[trace.ID]*coverage // by adapter, and allAdapters
	devices        map[uint64]*openDevice // by context
	recentDevice   *openDevice
	contextBound   int // the objects for which isContextBound holds
	unknownRetains int // references that were taken to objects from before the trace
	failureState
}

// Objects yields the live objects in no order. The ledger must not change meanwhile.
// Host memory has none: see Process.Mappings.
func (a *Account) Objects() iter.Seq[*Object] {
	return func(yield func(*Object) bool) {
		for o := range a.objects.all {
			if !yield(o) {
				return
			}
		}
		for o := range a.adopted.all {
			if !yield(o) {
				return
			}
		}
	}
}

// oldestMatching returns the wanted objects oldest first, so that one trace always gives one history.
func oldestMatching(from iter.Seq[*Object], wanted func(*Object) bool) (objects []*Object) {
	for o := range from {
		if wanted(o) {
			objects = append(objects, o)
		}
	}
	slices.SortFunc(objects, oldestFirst)
	return objects
}

// find returns the live object that a call was given, or nil.
func (a *Account) find(e *trace.Event) *Object {
	// One thread's release can free a handle that another thread acquires
	// again, and reports, before that release has returned.
	if o := a.objects.get(e.Handle); o != nil && o.Time <= startOf(e) {
		return o
	}
	return a.adopted.get(keyOf(e).number())
}

// insert makes an object, and counts it as live.
func (a *Account) insert(e *trace.Event) *Object {
	o := a.newObject(e)
	if e.Condition == trace.Sound && o.isRepeat() {
		o.Flags |= trace.FlagRepeats
	}
	o.index()
	if o.isContextBound() {
		a.contextBound++
	}
	a.liveVariance += o.variance() >> varianceShift
	a.move(o.site, e.Time, o.amount())
	a.countInDomain(o, 1)
	a.countSize(o, 1)
	return o
}

// remove ends an object. By is the event that ended it, and the caller counts that.
func (o *Object) remove(by *trace.Event) {
	a := o.account
	o.unindex()
	if o.isContextBound() {
		a.contextBound--
	}
	if o.Has(trace.FlagDoubtful) {
		a.PossiblyReleased--
	}
	o.unlink(by)
	a.countInDomain(o, -1)
	a.countSize(o, -1)
	a.rememberRelease(o, by)
	a.liveVariance -= o.variance() >> varianceShift
	a.retire(o.site, o.cohort(), by.Time)
	a.move(o.site, by.Time, o.signedAmount(-1))
}

// removeImplicitly ends an object that went with its context or device.
func (o *Object) removeImplicitly(by *trace.Event) {
	o.account.ImplicitlyReleased++
	o.site.Implicit = o.site.Implicit.Plus(o.amount())
	o.remove(by)
}

// index enters an object in the indexes that go by its handle or key.
func (o *Object) index() {
	o.table().add(o)
	o.account.joinDevice(o)
	o.account.process.ledger.indexRegion(o)
}

func (o *Object) unindex() {
	o.table().remove(o.tableKey())
	o.account.leaveDevice(o)
	o.account.process.ledger.unindexRegion(o)
}

func (o *Object) table() *table[*Object] {
	if o.isAdopted {
		return &o.account.adopted
	}
	return &o.account.objects
}
