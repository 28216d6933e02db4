package ebpf

import (
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/host/rdma"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// The ledger is compared with the kernel's own list of regions. The job runs
// on meanwhile, so a difference counts only when two listings in a row show it.

// reconciler is the session's part of the comparison.
type reconciler struct {
	listing   *record.Chore
	touched   map[ledger.Key]bool // by calls since the listing began; nil if none is under way
	onSettled func()              // called when no process waits for a listing
}

// comparison is one process's part.
type comparison struct {
	adoptAfter  time.Duration // take over the unknown regions of a listing that began after this
	adopting    bool
	unexplained map[ledger.Key]bool
	missing     map[incarnation]bool
	lastCall    time.Duration
}

// listing is the kernel's regions, and VmPin by pid.
type listing struct {
	*rdma.Listing
	began  time.Duration
	pinned map[int]int64
	err    error
}

// adoptRegions enters the regions that a process made before its probes were live.
func (s *Session) adoptRegions(p *process) {
	p.adopting, p.adoptAfter = true, s.now()
	s.listing.Hurry()
}

func (s *Session) noteCall(p *process, e *trace.Event) {
	if p.lastCall = e.Time; s.touched != nil {
		s.touched[ledger.Key{Device: e.Device, LKey: e.LKey}] = true
	}
}

func (s *Session) listRegions() record.Work {
	l, anchors := &listing{began: s.now(), pinned: map[int]int64{}}, map[int]proc.Task{}
	for pid, p := range s.processes {
		anchors[pid] = p.anchor
	}
	s.touched = map[ledger.Key]bool{}
	return func() func(time.Duration) {
		for pid, anchor := range anchors {
			if status, err := anchor.Status(); err == nil {
				l.pinned[pid] = status.Pinned
			}
		}
		if l.Listing, l.err = rdma.List(); l.err != nil {
			l.Listing = &rdma.Listing{}
		}
		return func(time.Duration) { s.reconcile(l) }
	}
}

func (s *Session) reconcile(l *listing) {
	if l.err != nil {
		s.WarnOnce(fmt.Sprintf("%v; regions older than the probes are not counted, and the ledger is not checked against the kernel", l.err))
	}
	listed := map[ledger.Key]bool{}
	for _, held := range l.ByProcess {
		for _, region := range held.Regions {
			listed[s.keyOf(region)] = true
		}
	}
	waiting, ids := false, map[int]trace.ID{}
	for _, p := range s.processes {
		if s.Ledger.Processes[p.id].Time <= l.began {
			s.sampleUnexplained(p, l, s.compare(p, l, listed))
			ids[p.pid] = p.id
		}
		waiting = waiting || p.adopting
	}
	s.WriteListing(l.began, l.Listing, ids)

	if s.touched = nil; waiting {
		s.listing.Hurry()
	} else if settled := s.onSettled; settled != nil {
		s.onSettled = nil
		settled()
	}
}

// incarnation tells a region from a later one with its key.
type incarnation struct {
	ledger.Key
	acquired time.Duration
}

func (s *Session) keyOf(region rdma.Region) ledger.Key {
	return ledger.Key{Device: s.DeviceID([]byte(region.Device)), LKey: region.LKey}
}

// regionsOnListedDevices leaves out devices that netlink does not know, such as simulated ones.
func (s *Session) regionsOnListedDevices(p *process, l *listing) []*ledger.Object {
	account := s.Ledger.Processes[p.id].Accounts[trace.KindMR]
	if account == nil || len(l.Devices) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Collect(account.Objects()), func(o *ledger.Object) bool {
		_, isListed := l.Devices[s.Ledger.Devices[o.Device].Name]
		return !isListed
	})
}

// compare corrects the ledger, and returns the regions that it can't explain.
func (s *Session) compare(p *process, l *listing, listed map[ledger.Key]bool) (unexplained trace.Amount) {
	adopt := p.adopting && l.began >= p.adoptAfter
	p.adopting = p.adopting && !adopt
	if l.err != nil || l.LacksKeys {
		if adopt && (l.err != nil || len(l.ByProcess[p.pid].Regions) > 0) {
			s.noteGap(p, trace.Gap{Kind: trace.KindMR, Reason: "regions older than the probes could not be listed; that takes CAP_NET_ADMIN"})
		}
		return unexplained
	}

	held, missing := map[ledger.Key]bool{}, map[incarnation]bool{}
	for _, object := range s.regionsOnListedDevices(p, l) {
		held[object.Key()] = true
		if object.Has(trace.FlagUnlisted|trace.FlagUnreadable) || listed[object.Key()] || s.touched[object.Key()] {
			continue
		}
		this := incarnation{object.Key(), object.Time}
		if missing[this] = true; p.missing[this] {
			s.Write(&trace.Event{Op: trace.OpVanish, Time: s.now(), Process: p.id, Kind: trace.KindMR, Handle: object.Handle, Device: object.Device, LKey: object.LKey})
		}
	}

	strangers := map[ledger.Key]bool{}
	for _, region := range l.ByProcess[p.pid].Regions {
		switch key := s.keyOf(region); {
		case held[key] || s.touched[key]:
		case adopt:
			s.Write(s.RegionEvent(trace.OpAdopt, s.now(), p.id, region))
		default:
			if strangers[key] = true; p.unexplained[key] {
				unexplained = unexplained.Plus(trace.Amount{Count: 1, Bytes: region.Bytes()})
			}
		}
	}
	p.missing, p.unexplained = missing, strangers
	return unexplained
}
