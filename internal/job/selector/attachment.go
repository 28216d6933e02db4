package selector

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/ledger"
)

// betweenSteps is the least that a job gets to start more ranks while its script lives.
const betweenSteps = 2 * time.Second

// Attachment is what to attach to, and for how long. It is not safe for concurrent use.
type Attachment struct {
	*Selector
	// Wait is how long to go on while nothing matches, at the start or later.
	Wait time.Duration
	// Ready is called once all that matches is being watched.
	Ready func() error

	lastSeen time.Duration // when there last was a target
	sawRank  bool
	checked  int // how many of all the processes have been looked at
}

// IsOver reports whether the targets are gone. A job's are its ranks: its script may be waiting for the tracer.
// Now counts from the start of the trace. All has every process so far, in order, since a rank can come
// and go between two calls.
func (a *Attachment) IsOver(now time.Duration, living, all []*ledger.Process) bool {
	unchecked := all[min(a.checked, len(all)):]
	a.checked = len(all)
	hasLivingRank := slices.ContainsFunc(living, a.isRank)
	if hasLivingRank || slices.ContainsFunc(unchecked, a.isRank) {
		a.sawRank = true
		a.lastSeen = now
	}

	switch {
	case len(living) == 0:
		return now-a.lastSeen >= a.Wait
	case a.sawRank && !hasLivingRank:
		return now-a.lastSeen >= max(a.Wait, betweenSteps)
	default:
		a.lastSeen = now
		return false
	}
}

func (a *Attachment) isRank(p *ledger.Process) bool {
	return a.Job != "" && p != nil && jobenv.Rank(p.Environment) != nil
}
