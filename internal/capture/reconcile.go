package capture

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/rdma"
	"github.com/mrtrace/mrtrace/internal/target"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// The ledger is compared with the kernel's own list of regions. The job runs
// on meanwhile, so a difference counts only when two listings in a row show it.

// reconciler is the session's part of the comparison.
type reconciler struct {
	listing     bool
	nextListing time.Duration
	touched     map[ledger.Key]bool // by calls since the listing began
	askedLimits bool
	onSettled   func() // called when no process waits for a listing
}

// comparison is one process's part.
type comparison struct {
	adoptAfter  time.Duration // take over the unknown regions of a listing that began after this
	adopting    bool
	unexplained map[ledger.Key]bool
	missing     map[*ledger.Object]bool
	lastCall    time.Duration
}

// listing is the kernel's regions and totals, by pid.
type listing struct {
	began    time.Duration
	devices  []string
	owned    map[int][]rdma.Region
	counts   map[trace.Metric]map[int]int64
	onDevice map[string]int64
	statuses map[int]target.Status
	err      error
}

// adoptRegions enters the regions that a process made before its probes were live.
func (s *session) adoptRegions(p *process) {
	p.adopting, p.adoptAfter, s.nextListing = true, s.now(), 0
	go s.post(s.startReconciling)
}

func (s *session) noteCall(p *process, e *trace.Event) {
	p.lastCall = e.Time
	if s.listing {
		s.touched[ledger.Key{Device: e.Device, LKey: e.LKey}] = true
	}
}

func (s *session) startReconciling() {
	began := s.now()
	if s.listing || began < s.nextListing {
		return
	}
	s.listing, s.touched = true, map[ledger.Key]bool{}
	anchors := map[int]target.Task{}
	for pid, p := range s.processes {
		anchors[pid] = p.anchor
	}
	go func() {
		l := listRegions(began, anchors)
		s.post(func() { s.reconcile(l) })
	}()
}

func listRegions(began time.Duration, anchors map[int]target.Task) *listing {
	l := &listing{
		began: began, owned: map[int][]rdma.Region{}, statuses: map[int]target.Status{},
		counts: map[trace.Metric]map[int]int64{}, onDevice: map[string]int64{},
	}
	for pid, anchor := range anchors {
		if status, err := anchor.Status(); err == nil {
			l.statuses[pid] = status
		}
	}
	all, err := rdma.List()
	if l.err = err; err != nil {
		return l
	}
	l.devices = all.Devices
	owners := map[int]int{}
	ownerOf := func(thread int) int {
		if _, known := owners[thread]; !known {
			owners[thread] = target.Task(thread).PID()
		}
		return owners[thread]
	}
	for _, region := range all.Regions {
		pid := ownerOf(region.Thread)
		l.owned[pid] = append(l.owned[pid], region)
		l.onDevice[region.Device]++
	}
	for metric, byThread := range map[trace.Metric]map[int]int64{
		trace.MetricQueuePairs: all.QueuePairs, trace.MetricCompletionQueues: all.CompletionQueues, trace.MetricDomains: all.Domains,
	} {
		l.counts[metric] = map[int]int64{}
		for thread, count := range byThread {
			l.counts[metric][ownerOf(thread)] += count
		}
	}
	return l
}

func (s *session) reconcile(l *listing) {
	s.catchUp()
	if l.err != nil {
		s.warnOnce(fmt.Sprintf("%v; regions older than the probes are not counted, and the ledger is not checked against the kernel", l.err))
	}
	listed := map[ledger.Key]bool{}
	for _, regions := range l.owned {
		for _, region := range regions {
			listed[s.keyOf(region)] = true
		}
	}
	for _, name := range l.devices {
		s.writeSample(&trace.Sample{Time: l.began, Device: s.deviceID([]byte(name)), Readings: []trace.Reading{{Metric: trace.MetricRegions, Value: l.onDevice[name]}}})
	}
	waiting := false
	for _, p := range s.processes {
		if s.ledger.Processes[p.id].Time <= l.began {
			s.sample(p, l, s.compare(p, l, listed))
		}
		waiting = waiting || p.adopting
	}

	// With very many regions, listing them must not become the node's main work.
	const restFactor = 20
	s.listing, s.touched, s.nextListing = false, nil, s.now()+restFactor*(s.now()-l.began)
	if waiting {
		s.nextListing = 0
		s.startReconciling()
	} else if settled := s.onSettled; settled != nil {
		s.onSettled = nil
		settled()
	}
}

func (s *session) keyOf(region rdma.Region) ledger.Key {
	return ledger.Key{Device: s.deviceID([]byte(region.Device)), LKey: region.LKey}
}

// regionsOnListedDevices leaves out devices that netlink does not know, such as simulated ones.
func (s *session) regionsOnListedDevices(p *process, l *listing) []*ledger.Object {
	account := s.ledger.Processes[p.id].Accounts[trace.KindMR]
	if account == nil || len(l.devices) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Collect(account.Objects()), func(o *ledger.Object) bool {
		return !slices.Contains(l.devices, s.ledger.Devices[o.Device].Name)
	})
}

// compare corrects the ledger, and returns the regions that it can't explain.
func (s *session) compare(p *process, l *listing, listed map[ledger.Key]bool) (unexplained trace.Amount) {
	adopt := p.adopting && l.began >= p.adoptAfter
	p.adopting = p.adopting && !adopt
	if l.err != nil {
		if adopt {
			s.noteGap(p, trace.Gap{Kind: trace.KindMR, Reason: "regions older than the probes could not be listed"})
		}
		return unexplained
	}
	event := trace.Event{Time: s.now(), Process: p.id, Kind: trace.KindMR}

	held, missing := map[ledger.Key]bool{}, map[*ledger.Object]bool{}
	for _, object := range s.regionsOnListedDevices(p, l) {
		held[object.Key()] = true
		if object.Has(trace.FlagUnlisted|trace.FlagUnreadable) || listed[object.Key()] || s.touched[object.Key()] {
			continue
		}
		if missing[object] = true; p.missing[object] {
			event.Op, event.Handle, event.Device, event.LKey = trace.OpVanish, object.Handle, object.Device, object.LKey
			s.write(&event)
		}
	}

	strangers := map[ledger.Key]bool{}
	for _, region := range l.owned[p.pid] {
		switch key := s.keyOf(region); {
		case held[key] || s.touched[key]:
		case adopt:
			s.write(adoption(event, key, region))
		default:
			if strangers[key] = true; p.unexplained[key] {
				unexplained = unexplained.Plus(trace.Amount{Count: 1, Bytes: adoption(event, key, region).Bytes()})
			}
		}
	}
	p.missing, p.unexplained = missing, strangers
	return unexplained
}

func adoption(e trace.Event, key ledger.Key, region rdma.Region) *trace.Event {
	e.Op, e.Handle, e.Device, e.LKey, e.RKey, e.Length = trace.OpAdopt, 0, key.Device, key.LKey, region.RKey, region.Length
	if region.OnDemand || region.Length == math.MaxUint64 {
		e.Flags |= trace.FlagOnDemand
	} else if region.Length == 0 {
		e.Flags |= trace.FlagSizeUnknown
	}
	return &e
}
