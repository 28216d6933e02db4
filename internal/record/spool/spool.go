// Package spool does writes in order on a goroutine of its own, so that an
// output that hangs holds up nothing else and takes bounded memory.
package spool

import (
	"bytes"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/mrtrace/mrtrace/internal/record/fault"
)

// Patience is how long mrtrace waits, as it ends, for an output that takes nothing.
const Patience = 10 * time.Second

// Spool is a queue of writes. It is safe for concurrent use.
//
// A task that panics does not end the process. It breaks the spool: no later task is done, since
// the output would have a hole in it, and Err says why.
type Spool struct {
	limit int // bytes

	mu      sync.Mutex
	queue   []task
	waiting int           // the bytes of the queue and of the present task
	began   time.Time     // the present task
	idle    chan struct{} // closed when the worker ends, and nil while there is none
	err     error
}

type task struct {
	size int
	do   func()
}

// New returns a spool in which at most limit bytes wait.
func New(limit int) *Spool { return &Spool{limit: limit} }

// Add queues a task that holds size bytes, unless there is no room for them or the spool is broken.
// It never blocks.
func (s *Spool) Add(size int, do func()) (added bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil || s.waiting+size > s.limit {
		return false
	}
	s.queue = append(s.queue, task{size, do})
	s.waiting += size
	if s.idle == nil {
		s.idle = make(chan struct{})
		s.began = time.Now()
		go s.work()
	}
	return true
}

// work does tasks until there are none.
func (s *Spool) work() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.queue) > 0 && s.err == nil {
		next := s.queue[0]
		s.queue[0] = task{} // so that its bytes can be collected
		s.queue = s.queue[1:]
		s.began = time.Now()

		s.mu.Unlock()
		err := next.run()
		s.mu.Lock()

		s.waiting -= next.size
		s.err = err
	}
	s.queue = nil
	close(s.idle)
	s.idle = nil
}

// run turns a panic into an error.
func (t task) run() error {
	if cause := fault.Catch(t.do); cause != nil {
		return fmt.Errorf("internal error while writing: %w", cause)
	}
	return nil
}

// Err returns the panic that has broken the spool, or nil.
func (s *Spool) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Busy returns for how long the present task has been under way, if there is one.
func (s *Spool) Busy() (since time.Duration, isBusy bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.idle == nil {
		return 0, false
	}
	return time.Since(s.began), true
}

// Drain waits until every task is done, and reports whether it is. It gives up once a single task
// has taken longer than patience, or the spool is broken.
func (s *Spool) Drain(patience time.Duration) (drained bool) {
	for {
		s.mu.Lock()
		idle := s.idle
		left := patience - time.Since(s.began)
		s.mu.Unlock()
		if idle == nil {
			return s.Err() == nil
		}
		if left <= 0 {
			return false
		}
		select {
		case <-idle:
		case <-time.After(left):
		}
	}
}

// LossyWriter writes through the spool. It drops what finds no room, and reports no error.
func (s *Spool) LossyWriter(out io.Writer) io.Writer { return lossyWriter{s, out} }

type lossyWriter struct {
	spool *Spool
	out   io.Writer
}

func (w lossyWriter) Write(data []byte) (int, error) {
	kept := bytes.Clone(data)
	w.spool.Add(len(kept), func() { _, _ = w.out.Write(kept) })
	return len(data), nil
}
