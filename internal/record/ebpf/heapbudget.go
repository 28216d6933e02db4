package ebpf

import "time"

// What the samples of heaps may cost a job. In any 30 s that is 2.25 s, which leaves a margin to 10%.
const (
	budgetLimit = 1800 * time.Millisecond
	budgetRate  = 0.015 // seconds a second

	// A sample may cost one of these.
	shortSampleCost = 250 * time.Millisecond
	longSampleCost  = 1400 * time.Millisecond
)

// sampleBudget is the time that samples may yet cost. All processes share it, since ranks wait for one another.
type sampleBudget struct {
	left time.Duration
	at   time.Duration // when left was brought up to date
	paid time.Duration // up to when a cost has been charged
}

func newSampleBudget() *sampleBudget { return &sampleBudget{left: budgetLimit} }

// available returns what is left at a time.
func (b *sampleBudget) available(now time.Duration) time.Duration {
	if now > b.at {
		b.left = min(b.left+time.Duration(budgetRate*float64(now-b.at)), budgetLimit)
		b.at = now
	}
	return b.left
}

// charge takes off a cost that ended at a time. Processes that are slowed at the same moment lose it only once.
func (b *sampleBudget) charge(cost, until time.Duration) {
	b.left -= min(cost, max(until-b.paid, 0))
	b.paid = max(b.paid, until)
}
