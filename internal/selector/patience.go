package selector

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/jobenv"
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
}

// IsOver reports whether the targets are gone. A job's are its ranks: its script may be waiting for the tracer.
func (a *Attachment) IsOver(now time.Duration, living []*ledger.Process) bool {
	const betweenSteps = 2 * time.Second
	hasRank := false
	for _, p := range living {
		if hasRank = a.Job != "" && jobenv.Rank(p.Environment) != nil; hasRank {
			break
		}
	}
	if a.sawRank = a.sawRank || hasRank; hasRank || len(living) > 0 && !a.sawRank {
		a.lastSeen = now
		return false
	} else if len(living) > 0 {
		return now-a.lastSeen >= max(a.Wait, betweenSteps)
	}
	return now-a.lastSeen >= a.Wait
}
