package ebpf

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/record"
)

const (
	checkInterval   = time.Second
	checkRestFactor = 200
)

// checker is the safety net under the records. It finds processes that ended unnoticed, probes that
// have stopped working, and code that was unmapped. It runs in the loop, and not as a periodic task.
type checker struct {
	recorder  *record.Recorder
	processes *processTable
	placer    *placer
	spaces    *spaces
	catchUp   func()
	onGone    func(*process)

	next time.Time
}

func (c *checker) checkIfDue() {
	began := time.Now()
	if !began.After(c.next) {
		return
	}
	c.check()
	rest := min(max(checkInterval, checkRestFactor*time.Since(began)), 2*checkInterval)
	c.next = began.Add(c.recorder.BackOff(rest))
}

func (c *checker) check() {
	var gone, living []*process
	for p := range c.processes.all() {
		if p.IsGone() {
			gone = append(gone, p)
		} else {
			c.placer.checkBreakpoints(p)
			c.placer.debuggers.returnIfLeft(p)
			living = append(living, p)
		}
	}
	// A process can seem gone for an instant, when a thread that execs takes the first one's place.
	gone = slices.DeleteFunc(gone, func(p *process) bool { return !p.IsGone() })
	c.catchUp()
	for _, p := range gone {
		if c.processes.has(p) {
			c.onGone(p)
		}
	}
	for _, p := range living {
		c.spaces.dropUnmapped(p)
	}
	c.placer.unshareIdle()
	c.spaces.closeIdle()
}
