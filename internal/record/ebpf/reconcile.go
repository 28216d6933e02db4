package ebpf

import (
	"fmt"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/host/rdma"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// reconciler compares the ledger with the kernel's own list of RDMA regions. The job runs
// on meanwhile, so a difference counts only when two listings in a row show it.
type reconciler struct {
	recorder  *record.Recorder
	processes *processTable
	task      *record.Task
	lister    rdma.Lister

	touched   keySet // by calls since the listing began; nil if none is under way
	onSettled func() // called once, when no process waits for a listing; may be nil
}

// regionState is what the reconciler keeps for a process.
type regionState struct {
	isAdopting bool          // it waits for a listing, to take over the regions that the ledger lacks
	adoptAfter time.Duration // that listing must begin after this

	// The differences in the last listing.
	onlyInKernel keySet
	onlyInLedger map[regionIdentity]bool
}

// keySet is a set of regions.
type keySet map[ledger.Key]bool

// regionIdentity tells a region from a later one with its key.
type regionIdentity struct {
	key      ledger.Key
	acquired time.Duration
}

// listing is what the kernel said at one time.
type listing struct {
	*rdma.Listing // empty after an error
	err           error
	began         time.Duration
	pinned        map[int]int64 // VmPin, by pid
}

func newReconciler(recorder *record.Recorder, processes *processTable) *reconciler {
	r := &reconciler{recorder: recorder, processes: processes}
	r.task = &record.Task{Interval: checkInterval, RestFactor: 20, Prepare: r.prepare}
	return r
}

// adoptRegions has the regions entered that a process made before its probes were live.
func (r *reconciler) adoptRegions(p *process) {
	p.regions.isAdopting = true
	p.regions.adoptAfter = r.recorder.Now()
	r.task.RunSoon()
}

// noteCall is for each event of a region, which a listing that is under way may or may not show.
func (r *reconciler) noteCall(p *process, e *trace.Event) {
	p.LastRegionCall = e.Time
	if r.touched != nil {
		r.touched[ledger.Key{Device: e.Device, LKey: e.LKey}] = true
	}
}

func (r *reconciler) prepare() record.Work {
	l := &listing{began: r.recorder.Now(), pinned: map[int]int64{}}
	threads := map[int]proc.Task{}
	for p := range r.processes.all() {
		threads[p.PID] = p.Thread
	}
	r.touched = keySet{}
	return func() record.Apply {
		for pid, thread := range threads {
			if status, err := thread.Status(); err == nil {
				l.pinned[pid] = status.Pinned
			}
		}
		l.Listing, l.err = r.lister.List()
		if l.err != nil {
			l.Listing = &rdma.Listing{}
		}
		return func() { r.reconcile(l) }
	}
}

func (r *reconciler) reconcile(l *listing) {
	if l.err != nil {
		r.recorder.WarnOnce(fmt.Sprintf("%v; regions older than the probes are not counted, "+
			"and the ledger is not checked against the kernel", l.err))
	}
	listed := keySet{}
	for _, held := range l.ByProcess {
		for _, region := range held.Regions {
			listed[r.keyOf(region)] = true
		}
	}
	var compared []*record.Process
	isAnyWaiting := false
	for p := range r.processes.all() {
		if r.recorder.Ledger.Processes[p.ID].Time <= l.began {
			unexplained := r.compare(p, l, listed)
			r.writeUnexplained(p, l, unexplained)
			compared = append(compared, &p.Process)
		}
		isAnyWaiting = isAnyWaiting || p.regions.isAdopting
	}
	r.recorder.WriteListing(l.began, l.Listing, compared)
	r.touched = nil

	if isAnyWaiting {
		r.task.RunSoon()
		return
	}
	if settled := r.onSettled; settled != nil {
		r.onSettled = nil
		settled()
	}
}

func (r *reconciler) keyOf(region rdma.Region) ledger.Key {
	return ledger.Key{Device: r.recorder.DeviceID([]byte(region.Device)), LKey: region.LKey}
}

// compare corrects the ledger, and returns the regions that it can't explain. Listed has those of all processes.
func (r *reconciler) compare(p *process, l *listing, listed keySet) (unexplained trace.Amount) {
	adopts := p.regions.isAdopting && l.began >= p.regions.adoptAfter
	if adopts {
		p.regions.isAdopting = false
	}
	inKernel := l.ByProcess[p.PID].Regions
	if l.err != nil || l.LacksKeys {
		mayHaveRegions := l.err != nil || len(inKernel) > 0
		if adopts && mayHaveRegions {
			const reason = "regions older than the probes could not be listed; that takes CAP_NET_ADMIN"
			r.recorder.NoteGap(p.ID, trace.Gap{Kind: trace.KindMR, Reason: reason})
		}
		return trace.Amount{}
	}

	inLedger := r.dropVanished(p, r.recorder.ListableRegions(&p.Process, l.Listing), listed)
	onlyInKernel := keySet{}
	for _, region := range inKernel {
		key := r.keyOf(region)
		if inLedger[key] || r.touched[key] {
			continue
		}
		if adopts {
			r.recorder.Write(r.recorder.RegionEvent(trace.OpAdopt, r.recorder.Now(), p.ID, region))
			continue
		}
		onlyInKernel[key] = true
		if p.regions.onlyInKernel[key] {
			unexplained = unexplained.Plus(trace.Amount{Count: 1, Bytes: region.Bytes()})
		}
	}
	p.regions.onlyInKernel = onlyInKernel
	return unexplained
}

// dropVanished ends the regions that the kernel lacks for the second time. It returns the keys of all that it is given.
func (r *reconciler) dropVanished(p *process, regions []*ledger.Object, listed keySet) keySet {
	keys := keySet{}
	onlyInLedger := map[regionIdentity]bool{}
	for _, region := range regions {
		key := region.Key()
		keys[key] = true
		if region.Has(trace.FlagUnlisted|trace.FlagUnreadable) || listed[key] || r.touched[key] {
			continue
		}
		identity := regionIdentity{key: key, acquired: region.Time}
		onlyInLedger[identity] = true
		if p.regions.onlyInLedger[identity] {
			r.recorder.Write(&trace.Event{
				Op: trace.OpVanish, Time: r.recorder.Now(), Process: p.ID, Kind: trace.KindMR,
				Handle: region.Handle, Device: region.Device, LKey: region.LKey,
			})
		}
	}
	p.regions.onlyInLedger = onlyInLedger
	return keys
}

// writeUnexplained records what a listing has of a process beyond the ledger.
func (r *reconciler) writeUnexplained(p *process, l *listing, regions trace.Amount) {
	if pinned, isKnown := l.pinned[p.PID]; isKnown && !p.SharesMemory {
		r.recorder.WriteUnexplained(l.began, &p.Process, l.Listing, regions, pinned)
	}
}
