package ledger

import "github.com/mrtrace/mrtrace/internal/trace"

// The records that follow a Checkpoint replace what the events before it add up to.
// They come from a file, so every ID and time in them is checked.

func (l *Ledger) restoreTotals(r *trace.Totals) error {
	for i := range r.Failures {
		f := &r.Failures[i]
		if !l.hasStacks(f.Stack, f.Other) || !l.hasStacksOf(f.Blockers) || !defined(l.Devices, f.Device) {
			return errReference
		}
	}
	for _, peak := range r.GPUPeaks {
		if !defined(l.Devices, peak.Device) {
			return errReference
		}
	}
	if !l.isInOrder(r.UnknownHistory) || !l.isInOrder(r.HeapHistory) {
		return errTime
	}
	return l.update(r.Process, 0, func(p *Process) { p.account(r.Kind).Totals = *r })
}

func (l *Ledger) restoreSite(r *trace.SiteTotals) error {
	if !l.hasStacks(r.Stack, r.Other, r.Backing) || !defined(l.Devices, r.Device) {
		return errReference
	}
	if !l.isInOrder(r.History) || !l.isInOrder(r.Resident) || !l.areInTime(r.Released) || !l.areInTime(r.Living) {
		return errTime
	}
	key := siteKey{stack: r.Stack, device: r.Device, other: r.Other, flags: r.Flags, condition: uint32(r.Condition)}
	return l.update(r.Process, 0, func(p *Process) {
		a := p.account(r.Kind)
		site := a.site(key)
		site.SiteTotals = *r
		site.peaks = a.peaks
	})
}

func (l *Ledger) restoreSamples(r *trace.SampleHistory) error {
	if !l.isInOrder(r.History) {
		return errTime
	}
	samples, err := l.samplesOf(r.Process, scope{r.Cgroup, r.Device})
	if err != nil {
		return err
	}
	samples[r.Metric] = r.History
	return nil
}

func (l *Ledger) hasStacks(stacks ...trace.ID) bool {
	for _, stack := range stacks {
		if !defined(l.Stacks, stack) {
			return false
		}
	}
	return true
}

func (l *Ledger) hasStacksOf(parts []trace.StackAmount) bool {
	for _, part := range parts {
		if !defined(l.Stacks, part.Stack) {
			return false
		}
	}
	return true
}

// isInOrder reports whether a history's buckets follow each other, between the start and now.
func (l *Ledger) isInOrder(h History) bool {
	var previous trace.Bucket
	for _, bucket := range h {
		if bucket.From < previous.To || bucket.To < bucket.From || bucket.To > l.Now {
			return false
		}
		previous = bucket
	}
	return true
}
