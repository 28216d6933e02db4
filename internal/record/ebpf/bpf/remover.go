package bpf

import (
	"sync"

	"github.com/cilium/ebpf/link"
)

// remover closes links in the background, since each close waits for a grace
// period of the kernel.
type remover struct {
	busy sync.WaitGroup
	turn sync.Mutex // stands for the kernel's one lock on perf uprobes

	mu    sync.Mutex
	queue []link.Link
}

// closers bounds the threads that wait in close.
var closers = make(chan struct{}, 256)

func (r *remover) closeTogether(links []link.Link) {
	for _, l := range links {
		r.busy.Go(func() {
			closers <- struct{}{}
			_ = l.Close()
			<-closers
		})
	}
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

func (r *remover) drain() {
	// Part of each close is outside the lock, so a few at a time are faster than one.
	const atOnce = 8
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.queue) > 0 {
		batch := r.queue[:min(len(r.queue), atOnce)]
		r.mu.Unlock()
		r.turn.Lock()
		var closing sync.WaitGroup
		for _, l := range batch {
			closing.Go(func() { _ = l.Close() })
		}
		closing.Wait()
		r.turn.Unlock()
		r.mu.Lock()
		r.queue = r.queue[len(batch):]
	}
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

func (r *remover) wait() { r.busy.Wait() }
