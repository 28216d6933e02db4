package ledger

import (
	"errors"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Ledger is the state of a trace after some of its records. The slices are
// indexed by trace.ID, so the first element of each is a blank. Callers only read the fields.
type Ledger struct {
	Header    *trace.Header
	Devices   []trace.Device
	Modules   []trace.Module
	Locations []Location
	Stacks    []trace.Stack
	Processes []*Process
	Cgroups   []trace.Cgroup

	Now       time.Duration // the latest time of any record
	Start     time.Duration // see Restart
	Finished  bool          // the tracer stopped in good order
	Discarded time.Duration // single events before this time are gone
	Lost      trace.Loss    // in all processes together
	Unknown   int64         // events whose operation is newer than this release

	// LacksLifetimes says that the sites' cohorts are not whole, as after a checkpoint of the first release.
	LacksLifetimes bool

	GPU *trace.GPU // the sample with the most in use

	samples      map[scope]Samples  // of all but processes
	exports      map[uint64]*Object // the owners, by token
	endedExports []Export           // nil unless they are wanted
	regions      map[Key]*Object    // nil until findRegion needs it
}

// Location is a place in code, with its names once they are known.
type Location struct {
	trace.Location
	Lines []trace.Line
}

var (
	errNoHeader  = errors.New("the trace does not start with a header")
	errReference = errors.New("a record refers to something that the trace has not defined")
	errTime      = errors.New("a record's time is out of range")
)

// longestTrace keeps arithmetic on times far from overflow.
const longestTrace = 10 * 365 * 24 * time.Hour

// New returns an empty ledger.
func New() *Ledger {
	return &Ledger{
		Devices:   make([]trace.Device, 1),
		Modules:   make([]trace.Module, 1),
		Locations: make([]Location, 1),
		Stacks:    make([]trace.Stack, 1),
		Processes: make([]*Process, 1),
		Cgroups:   make([]trace.Cgroup, 1),
		samples:   map[scope]Samples{},
		exports:   map[uint64]*Object{},
	}
}

// Apply adds a record. It may keep any record but an Event, so the caller must not change those.
// It fails if the first is no header, for an ID that is not defined, and for a time out of range.
func (l *Ledger) Apply(record trace.Record) error {
	if l.Header == nil {
		header, isHeader := record.(*trace.Header)
		if !isHeader {
			return errNoHeader
		}
		l.Header = header
		return nil
	}
	if e, isEvent := record.(*trace.Event); isEvent { // nearly always, so it spares the switch
		return l.ApplyEvent(e)
	}
	switch r := record.(type) {
	case *trace.Device:
		l.Devices = append(l.Devices, *r)
	case *trace.Cgroup:
		l.Cgroups = append(l.Cgroups, *r)
	case *trace.Module:
		l.Modules = append(l.Modules, *r)
	case *trace.Location:
		return l.addLocation(r)
	case *trace.Symbol:
		return l.addSymbol(r)
	case *trace.Stack:
		return l.addStack(r)

	case *trace.Process:
		return l.addProcess(r)
	case *trace.Exit:
		return l.update(r.Process, r.Time, func(p *Process) { p.end(r) })
	case *trace.Library:
		return l.addLibrary(r)
	case *trace.Gap:
		return l.update(r.Process, r.Time, func(p *Process) { p.Gaps = append(p.Gaps, *r) })
	case *trace.Unwatched:
		return l.update(r.Process, r.Time, func(p *Process) { p.Unwatched = append(p.Unwatched, *r) })
	case *trace.Loss:
		return l.addLoss(r)
	case *trace.Clock:
		l.Finished = r.Final
		return l.advance(r.Time)

	case *trace.Sample:
		return l.addSample(r)
	case *trace.GPU:
		l.addGPUSample(r)
	case *trace.Residency:
		return l.update(r.Process, r.Time, func(p *Process) { p.addResidency(r) })
	case *trace.HeapWindow:
		return l.addHeapWindow(r)
	case *trace.Preloaded:
		return l.update(r.Process, r.Time, func(p *Process) { p.startSampling(r) })
	case *trace.Wrapped:
		return l.update(r.Process, 0, func(p *Process) { p.IsWrapped = true })
	case *trace.PageFaults:
		return l.addPageFaults(r)
	case *trace.MallocSample:
		return l.addMallocSample(r)

	case *trace.Checkpoint:
		l.Discarded = r.Time
		l.LacksLifetimes = !r.HasLifetimes
		return l.advance(r.Time)
	case *trace.Totals:
		return l.restoreTotals(r)
	case *trace.SiteTotals:
		return l.restoreSite(r)
	case *trace.SampleHistory:
		return l.restoreSamples(r)
	}
	return nil
}

// End is when the process ended, or how far the trace goes.
func (l *Ledger) End(p *Process) time.Duration {
	if p.Exit != nil {
		return p.Exit.Time
	}
	return l.Now
}

// UnplacedLoss is what was lost in processes that are not known. That includes all lost lifecycle events.
func (l *Ledger) UnplacedLoss() trace.Loss {
	rest := l.Lost
	for _, p := range l.Processes[1:] {
		rest.Calls -= p.Lost.Calls
		rest.Syscalls -= p.Lost.Syscalls
		rest.Samples -= p.Lost.Samples
	}
	return rest
}

func (l *Ledger) addLocation(r *trace.Location) error {
	if !defined(l.Modules, r.Module) {
		return errReference
	}
	l.Locations = append(l.Locations, Location{Location: *r})
	return nil
}

func (l *Ledger) addSymbol(r *trace.Symbol) error {
	if r.Location == 0 || !defined(l.Locations, r.Location) {
		return errReference
	}
	l.Locations[r.Location].Lines = r.Lines
	return nil
}

func (l *Ledger) addStack(r *trace.Stack) error {
	for _, location := range r.Locations {
		if !defined(l.Locations, location) {
			return errReference
		}
	}
	l.Stacks = append(l.Stacks, *r)
	return nil
}

func (l *Ledger) addLibrary(r *trace.Library) error {
	if !defined(l.Modules, r.Module) {
		return errReference
	}
	return l.update(r.Process, r.Time, func(p *Process) { p.Libraries = append(p.Libraries, *r) })
}

func (l *Ledger) addLoss(r *trace.Loss) error {
	addTo := func(sum *trace.Loss) {
		sum.Calls += r.Calls
		sum.Lifecycle += r.Lifecycle
		sum.Syscalls += r.Syscalls
		sum.Samples += r.Samples
	}
	addTo(&l.Lost)
	if r.Process == 0 {
		return nil
	}
	return l.update(r.Process, r.Time, func(p *Process) { addTo(&p.Lost) })
}

// update checks a record's process and time, and then lets the record change that process.
func (l *Ledger) update(id trace.ID, at time.Duration, change func(*Process)) error {
	if !l.hasProcess(id) {
		return errReference
	}
	if err := l.advance(at); err != nil {
		return err
	}
	change(l.Processes[id])
	return nil
}

// advance checks a record's time, and moves Now on to it.
func (l *Ledger) advance(to time.Duration) error {
	if !inRange(to) {
		return errTime
	}
	l.Now = max(l.Now, to)
	return nil
}

func inRange(at time.Duration) bool { return 0 <= at && at <= longestTrace }

func (l *Ledger) hasProcess(id trace.ID) bool { return id != 0 && defined(l.Processes, id) }

// defined reports whether an ID is 0, or that of one of the definitions.
func defined[T any](definitions []T, id trace.ID) bool { return int(id) < len(definitions) }

// put sets a map's entry. It makes the map on first use, as most processes need few of theirs.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}
