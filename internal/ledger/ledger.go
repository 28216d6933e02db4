// Package ledger replays the records of one trace into what each process
// holds. Its size follows the live objects and the sites, not the events.
// Capture and analysis share it, so that they agree on what is live.
package ledger

import (
	"errors"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Ledger is the state of a trace after some of its records. The slices are
// indexed by trace.ID, so the first element of each is a blank.
type Ledger struct {
	Header    *trace.Header
	Devices   []trace.Device
	Modules   []trace.Module
	Locations []Location
	Stacks    []trace.Stack
	Processes []*Process
	Cgroups   []trace.Cgroup

	Now       time.Duration
	Start     time.Duration // see Restart
	Finished  bool          // the tracer stopped in good order
	Discarded time.Duration // single events before this time are gone
	Lost      trace.Loss    // in all processes together
	Unknown   int64         // events whose operation is newer than this release

	GPU *trace.GPU // the sample with the most in use

	samples      map[scope]Samples  // of all but processes
	exports      map[uint64]*Object // by token
	byKey        map[Key]*Object    // see findByKey
	endedExports []Export           // nil unless they are wanted
}

// Location is a place in code, with its names once they are known.
type Location struct {
	trace.Location
	Lines []trace.Line
}

// Process is one program image and what it holds.
type Process struct {
	trace.Process
	ID            trace.ID
	Exit          *trace.Exit
	Libraries     []trace.Library
	Gaps          []trace.Gap
	Lost          trace.Loss
	MallocSamples []*trace.MallocSample
	HeapWindow    *trace.HeapWindow
	Accounts      map[trace.Kind]*Account
	Samples       Samples

	ledger         *Ledger
	byKind         [trace.KindHeap + 1]*Account // quicker than Accounts
	allocations    ranges[*Object]              // CUDA memory, by address
	orphans        overlaps                     // what stands on memory that was freed
	host           hostMemory
	descriptors    map[uint64]*Object
	closesAhead    map[uint64]int
	contexts       map[contextKey]*trace.Event
	unknownRetains int
}

// New returns an empty ledger.
func New() *Ledger {
	return &Ledger{
		Devices: make([]trace.Device, 1), Modules: make([]trace.Module, 1), Locations: make([]Location, 1),
		Stacks: make([]trace.Stack, 1), Processes: make([]*Process, 1), Cgroups: make([]trace.Cgroup, 1),
		exports: map[uint64]*Object{}, samples: map[scope]Samples{},
	}
}

var (
	errNoHeader  = errors.New("the trace does not start with a header")
	errReference = errors.New("a record refers to something that the trace has not defined")
	errTime      = errors.New("a record's time is out of range")
)

// longestTrace keeps arithmetic on times far from overflow.
const longestTrace = 10 * 365 * 24 * time.Hour

func defined[T any](table []T, id trace.ID) bool { return int(id) < len(table) }

// put makes a map on first use, as most processes need few of theirs.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// Apply adds a record. It keeps any record but an Event.
func (l *Ledger) Apply(record trace.Record) error {
	if e, isEvent := record.(*trace.Event); isEvent && l.Header != nil {
		return l.ApplyEvent(e)
	} else if header, ok := record.(*trace.Header); ok && l.Header == nil {
		l.Header = header
	} else if l.Header == nil {
		return errNoHeader
	}
	switch r := record.(type) {
	case *trace.Device, *trace.Module, *trace.Location, *trace.Symbol, *trace.Stack, *trace.Cgroup:
		return l.define(r)
	case *trace.Checkpoint, *trace.Totals, *trace.SiteTotals, *trace.SampleHistory:
		return l.restore(r)
	case *trace.Clock:
		l.Finished = r.Final
		return l.advance(r.Time)
	case *trace.Process:
		return l.addProcess(r)
	case *trace.Exit:
		return l.update(r.Process, r.Time, func(p *Process) { p.end(r) })
	case *trace.Library:
		if !defined(l.Modules, r.Module) {
			return errReference
		}
		return l.update(r.Process, r.Time, func(p *Process) { p.Libraries = append(p.Libraries, *r) })
	case *trace.Gap:
		return l.update(r.Process, r.Time, func(p *Process) { p.Gaps = append(p.Gaps, *r) })
	case *trace.Loss:
		addLoss(&l.Lost, r)
		if r.Process != 0 {
			return l.update(r.Process, r.Time, func(p *Process) { addLoss(&p.Lost, r) })
		}
	case *trace.HeapWindow:
		if r.To < r.From || r.To > longestTrace {
			return errTime
		}
		return l.update(r.Process, r.From, func(p *Process) { p.HeapWindow = r })
	case *trace.MallocSample:
		if slices.ContainsFunc(r.Kept, func(kept trace.StackAmount) bool { return !defined(l.Stacks, kept.Stack) }) {
			return errReference
		}
		return l.update(r.Process, r.To, func(p *Process) { p.MallocSamples = append(p.MallocSamples, r) })
	case *trace.Residency:
		return l.noteResidency(r)
	case *trace.GPU:
		if l.GPU == nil || r.Used >= l.GPU.Used {
			l.GPU = r
		}
	case *trace.Sample:
		return l.sample(r)
	}
	return nil
}

func addLoss(sum, more *trace.Loss) {
	sum.Calls += more.Calls
	sum.Lifecycle += more.Lifecycle
	sum.Syscalls += more.Syscalls
}

// UnplacedLoss is what was lost in processes that are not known.
func (l *Ledger) UnplacedLoss() trace.Loss {
	rest := l.Lost
	for _, p := range l.Processes[1:] {
		rest.Calls -= p.Lost.Calls
		rest.Syscalls -= p.Lost.Syscalls
	}
	return rest
}

func (l *Ledger) addProcess(r *trace.Process) error {
	if !defined(l.Processes, r.Parent) {
		return errReference
	}
	p := &Process{Process: *r, ID: trace.ID(len(l.Processes)), Samples: Samples{}, ledger: l}
	if r.Forked && r.Parent != 0 {
		p.host.inherit(&l.Processes[r.Parent].host)
	}
	l.Processes = append(l.Processes, p)
	return l.advance(r.Time)
}

func (l *Ledger) define(record trace.Record) error {
	switch r := record.(type) {
	case *trace.Device:
		l.Devices = append(l.Devices, *r)
	case *trace.Cgroup:
		l.Cgroups = append(l.Cgroups, *r)
	case *trace.Module:
		l.Modules = append(l.Modules, *r)
	case *trace.Location:
		if !defined(l.Modules, r.Module) {
			return errReference
		}
		l.Locations = append(l.Locations, Location{Location: *r})
	case *trace.Symbol:
		if r.Location == 0 || !defined(l.Locations, r.Location) {
			return errReference
		}
		l.Locations[r.Location].Lines = r.Lines
	case *trace.Stack:
		for _, location := range r.Locations {
			if !defined(l.Locations, location) {
				return errReference
			}
		}
		l.Stacks = append(l.Stacks, *r)
	}
	return nil
}

func (l *Ledger) advance(to time.Duration) error {
	if to < 0 || to > longestTrace {
		return errTime
	}
	l.Now = max(l.Now, to)
	return nil
}

func (l *Ledger) update(id trace.ID, at time.Duration, change func(*Process)) error {
	if id == 0 || !defined(l.Processes, id) {
		return errReference
	}
	if err := l.advance(at); err != nil {
		return err
	}
	change(l.Processes[id])
	return nil
}

// End is when the process ended, or how far the trace goes.
func (l *Ledger) End(p *Process) time.Duration {
	if p.Exit != nil {
		return p.Exit.Time
	}
	return l.Now
}
