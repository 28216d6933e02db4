package bpf

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf/link"

	"github.com/mrtrace/mrtrace/internal/record/fault"
)

// Remove takes probes out in the background.
func (p *Programs) Remove(placed Probes) {
	p.endLease(placed)
	p.remover.closeTogether(placed.multi)
	p.remover.closeInTurn(placed.single)
}

// RemoveSoon is Remove for probes that slow a living process, so they don't wait their turn.
func (p *Programs) RemoveSoon(placed Probes) {
	p.endLease(placed)
	p.remover.closeTogether(placed.all())
}

// RemoveNow takes probes out before it returns, unless they are leased.
func (p *Programs) RemoveNow(placed Probes) {
	p.endLease(placed)
	var closing sync.WaitGroup
	p.remover.startClosing(placed.all(), &closing)
	closing.Wait()
}

// Backlog is the number of probes that the kernel has still to take out one by one.
func (p *Programs) Backlog() int { return p.remover.backlog() }

// remover closes links in the background, since each close waits for a grace
// period of the kernel. It is safe for concurrent use.
type remover struct {
	busy    sync.WaitGroup
	turn    sync.Mutex            // stands for the kernel's one lock on perf uprobes
	failure atomic.Pointer[error] // the first panic of a close

	mu    sync.Mutex
	queue []link.Link // for closeInTurn, with those that are being closed
}

// closeSlots bounds the threads that wait in close.
var closeSlots = make(chan struct{}, 256)

// closeTogether closes links all at once, so that they share a grace period.
func (r *remover) closeTogether(links []link.Link) { r.startClosing(links, &r.busy) }

func (r *remover) startClosing(links []link.Link, closing *sync.WaitGroup) {
	for _, l := range links {
		closing.Go(func() {
			closeSlots <- struct{}{}
			r.closeLink(l)
			<-closeSlots
		})
	}
}

// closeLink keeps a panic for err: it would end mrtrace, which has the job's exit code to give.
func (r *remover) closeLink(l link.Link) {
	if cause := fault.Catch(func() { _ = l.Close() }); cause != nil {
		err := fmt.Errorf("internal error while removing a probe: %w", cause)
		r.failure.CompareAndSwap(nil, &err)
	}
}

func (r *remover) err() error {
	if failure := r.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// closeInTurn is for perf uprobes. The kernel closes those under the lock that
// it opens them under, so a crowd of closes would keep a held thread waiting.
func (r *remover) closeInTurn(links []link.Link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.queue) == 0 && len(links) > 0 {
		r.busy.Go(r.drain)
	}
	r.queue = append(r.queue, links...)
}

// drain runs for as long as the queue has links.
func (r *remover) drain() {
	// Part of each close is outside the lock, so a few at a time are faster than one.
	const atOnce = 8
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.queue) > 0 {
		batch := r.queue[:min(len(r.queue), atOnce)]
		r.mu.Unlock()
		r.closeBatch(batch)
		r.mu.Lock()
		r.queue = r.queue[len(batch):]
	}
}

func (r *remover) closeBatch(batch []link.Link) {
	r.turn.Lock()
	defer r.turn.Unlock()
	var closing sync.WaitGroup
	for _, l := range batch {
		closing.Go(func() { r.closeLink(l) })
	}
	closing.Wait()
}

// pause keeps closeInTurn out of the kernel until the result is called.
func (r *remover) pause() (resume func()) {
	r.turn.Lock()
	return r.turn.Unlock
}

func (r *remover) backlog() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.queue)
}

// wait returns once all that was given to closeTogether and closeInTurn is closed.
func (r *remover) wait() { r.busy.Wait() }
