package totals

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/host/rdma"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// checker compares the regions of wrapped processes with the kernel's, to find the calls that pass the library by.
// Without privilege the kernel gives no keys, so it compares sums. The job runs on during a listing, so the kernel's
// sum may be any that the ledger can have had meanwhile. A difference counts only when two listings in a row show it.
type checker struct {
	recorder *record.Recorder
	last     map[*record.Process]difference
}

// difference is what one side has beyond the other.
type difference struct {
	onlyInKernel trace.Amount
	onlyInLedger int64
}

// subject is a process as it was when a listing began.
type subject struct {
	process            *record.Process
	task               proc.Task
	acquired, released trace.Amount // so far

	pinned  int64
	isAlive bool
}

type subjects []subject

func (c *checker) prepare(all []*record.Process) (wrapped subjects) {
	for _, p := range all {
		if held := c.recorder.Ledger.Processes[p.ID]; held.IsWrapped {
			acquired, released := turnover(held)
			wrapped = append(wrapped, subject{process: p, task: p.Thread, acquired: acquired, released: released})
		}
	}
	return wrapped
}

// turnover returns the regions that a process has registered so far, and those of them that are gone.
func turnover(p *ledger.Process) (acquired, released trace.Amount) {
	account := p.Accounts[trace.KindMR]
	if account == nil {
		return acquired, released
	}
	for _, site := range account.Sites() {
		acquired = acquired.Plus(site.Acquired)
	}
	return acquired, acquired.Minus(account.Live)
}

func (all subjects) readPinned() {
	for i := range all {
		status, err := all[i].task.Status()
		all[i].pinned = status.Pinned
		all[i].isAlive = err == nil
	}
}

func (c *checker) check(began time.Duration, all subjects, listing *rdma.Listing) {
	before := c.last
	c.last = map[*record.Process]difference{}
	for _, s := range all {
		p := s.process
		if !s.isAlive || c.recorder.Ledger.Processes[p.ID].Exit != nil {
			continue
		}
		now := c.compare(s, listing)
		c.last[p] = now
		unexplained := now.onlyInKernel
		if earlier := before[p].onlyInKernel; earlier.Count < unexplained.Count {
			unexplained = earlier
		}
		c.recorder.WriteUnexplained(began, p, listing, unexplained, s.pinned)
		// A thread can be in the middle of a release at each listing, and an exit takes the regions before the process.
		status, err := s.task.Status()
		if err == nil && min(before[p].onlyInLedger, now.onlyInLedger) > status.Threads {
			const reason = "the kernel lists fewer regions than its calls have left, " +
				"so some were released in a way that the preloaded library does not see"
			c.recorder.NoteGap(p.ID, trace.Gap{Kind: trace.KindMR, Reason: reason, HidesReleases: true})
		}
	}
}

func (c *checker) compare(s subject, listing *rdma.Listing) (d difference) {
	var inLedger trace.Amount
	for _, region := range c.recorder.ListableRegions(s.process, listing) {
		if !region.Has(trace.FlagUnlisted) {
			inLedger = inLedger.Plus(trace.Amount{Count: 1, Bytes: region.Bytes()})
		}
	}
	acquired, released := turnover(c.recorder.Ledger.Processes[s.process.ID])
	most := inLedger.Plus(released.Minus(s.released))
	least := inLedger.Count - (acquired.Count - s.acquired.Count)

	held := listing.ByProcess[s.process.PID]
	inKernel := trace.Amount{Count: int64(len(held.Regions)), Bytes: held.Bytes()}
	if inKernel.Count > most.Count {
		d.onlyInKernel = trace.Amount{Count: inKernel.Count - most.Count, Bytes: max(inKernel.Bytes-most.Bytes, 0)}
	}
	ownerless := int64(len(listing.ByProcess[0].Regions)) // whose threads have ended
	d.onlyInLedger = max(least-inKernel.Count-ownerless, 0)
	return d
}
