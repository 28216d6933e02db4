package totals

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/rdma"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// regionLister records RDMA regions as the differences between the kernel's listings of them.
// What came and went between two listings is not seen. A process whose calls are wrapped is only checked.
type regionLister struct {
	recorder       *record.Recorder
	processes      *record.Processes
	last           map[*record.Process]regionSet // a process is missing until its first listing
	checker        checker
	lister         rdma.Lister
	onFirstListing func() // may be nil
}

// regionSet is a process's regions, by a handle that is made of the device's ID and the kernel's number.
type regionSet map[uint64]rdma.Region

func newRegionLister(recorder *record.Recorder, processes *record.Processes) *regionLister {
	return &regionLister{
		recorder: recorder, processes: processes, last: map[*record.Process]regionSet{},
		checker: checker{recorder: recorder},
	}
}

func (l *regionLister) prepare() record.Work {
	began := l.recorder.Now()
	subjects := slices.Collect(l.processes.All())
	wrapped := l.checker.prepare(subjects)
	return func() record.Apply {
		wrapped.readPinned()
		listing, err := l.lister.List()
		return func() {
			l.apply(began, subjects, listing, err)
			if err == nil {
				l.checker.check(began, wrapped, listing)
			}
		}
	}
}

// apply takes the processes that there were when the listing began.
func (l *regionLister) apply(began time.Duration, subjects []*record.Process, listing *rdma.Listing, err error) {
	hasEnded := func(p *record.Process) bool { return !l.processes.Has(p) }
	subjects = slices.DeleteFunc(subjects, hasEnded)
	maps.DeleteFunc(l.last, func(p *record.Process, _ regionSet) bool { return hasEnded(p) })

	if err != nil {
		reason := fmt.Sprintf("its regions could not be listed (%v)", err)
		for _, p := range subjects {
			l.recorder.NoteGap(p.ID, trace.Gap{Kind: trace.KindMR, Reason: reason})
		}
	} else {
		subjects = slices.DeleteFunc(subjects, l.isExiting)
		for _, p := range subjects {
			regions := listing.ByProcess[p.PID].Regions
			if l.recorder.Ledger.Processes[p.ID].IsWrapped {
				regions = nil
			}
			l.writeChanges(began, p, regions)
		}
		l.recorder.WriteListing(began, listing, subjects)
	}

	if ready := l.onFirstListing; ready != nil {
		l.onFirstListing = nil
		ready()
	}
}

// isExiting tells a process whose regions the kernel is taking from one that has released them.
func (l *regionLister) isExiting(p *record.Process) bool {
	if len(l.last[p]) == 0 && p.LastRegionCall == 0 {
		return false
	}
	_, err := p.Thread.Status()
	return err != nil
}

func (l *regionLister) writeChanges(at time.Duration, p *record.Process, regions []rdma.Region) {
	current := regionSet{}
	for _, region := range regions {
		device := l.recorder.DeviceID([]byte(region.Device))
		current[uint64(device)<<32|uint64(region.Number)] = region
	}
	before, wasListed := l.last[p]
	l.last[p] = current

	arrival := trace.OpAcquire
	if !wasListed && l.recorder.Ledger.Header.Attached {
		arrival = trace.OpAdopt
	}
	l.writeDifference(trace.OpRelease, at, p, before, current)
	l.writeDifference(arrival, at, p, current, before)
}

// writeDifference writes an event for each of the regions that is not among the others.
func (l *regionLister) writeDifference(op trace.Op, at time.Duration, p *record.Process, regions, others regionSet) {
	for _, handle := range slices.Sorted(maps.Keys(regions)) {
		region := regions[handle]
		if others[handle] == region {
			continue
		}
		e := l.recorder.RegionEvent(op, at, p.ID, region)
		e.Handle = handle
		e.LKey = region.Number
		e.RKey = 0
		l.recorder.Write(e)
	}
}
