package selector

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/ledger"
)

// Attachment is what to attach to, and for how long.
type Attachment struct {
	*Selector
	// Wait is how long to go on while nothing matches, at the start or later.
	Wait time.Duration
	// Ready is called once all that matches is being watched.
	Ready func() error

	lastSeen time.Duration
	sawRank  bool
	checked  int // of all the processes
}

// IsOver reports whether the targets are gone. A job's are its ranks: its script may be waiting for the tracer.
// All has every process so far, in order, since a rank can come and go between two calls.
func (a *Attachment) IsOver(now time.Duration, living, all []*ledger.Process) bool {
	const betweenSteps = 2 * time.Second
	isRank := func(p *ledger.Process) bool { return a.Job != "" && p != nil && jobenv.Rank(p.Environment) != nil }
	if slices.ContainsFunc(all[min(a.checked, len(all)):], isRank) {
		a.sawRank, a.lastSeen = true, now
	}
	a.checked = len(all)
	hasRank := slices.ContainsFunc(living, isRank)
	if a.sawRank = a.sawRank || hasRank; hasRank || len(living) > 0 && !a.sawRank {
		a.lastSeen = now
		return false
	} else if len(living) > 0 {
		return now-a.lastSeen >= max(a.Wait, betweenSteps)
	}
	return now-a.lastSeen >= a.Wait
}
