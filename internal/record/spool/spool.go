// Package spool does writes in order on a goroutine of its own, so that an
// output that hangs holds up nothing else and takes bounded memory.
package spool

import (
	"bytes"
	"io"
	"sync"
	"time"
)

// Patience is how long mrtrace waits, as it ends, for an output that takes nothing.
const Patience = 10 * time.Second

// Spool is a queue of writes. It is safe for concurrent use.
type Spool struct {
	limit int

	mu      sync.Mutex
	queue   []task
	waiting int           // bytes
	began   time.Time     // the task that is being done
	idle    chan struct{} // nil while there is nothing to do, and closed once that is so
}

type task struct {
	size int
	do   func()
}

// New returns a spool in which at most limit bytes wait.
func New(limit int) *Spool { return &Spool{limit: limit} }

// Add queues a task that holds size bytes, unless there is no room for them.
func (s *Spool) Add(size int, do func()) (added bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting+size > s.limit {
		return false
	}
	s.queue, s.waiting = append(s.queue, task{size, do}), s.waiting+size
	if s.idle == nil {
		s.idle, s.began = make(chan struct{}), time.Now()
		go s.work()
	}
	return true
}

func (s *Spool) work() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.queue) > 0 {
		next := s.queue[0]
		s.queue[0], s.queue, s.began = task{}, s.queue[1:], time.Now()
		s.mu.Unlock()
		next.do()
		s.mu.Lock()
		s.waiting -= next.size
	}
	close(s.idle)
	s.idle = nil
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

// Drain waits until all is done, and gives up once a single task has taken longer than patience.
func (s *Spool) Drain(patience time.Duration) (drained bool) {
	for {
		s.mu.Lock()
		idle, left := s.idle, patience-time.Since(s.began)
		s.mu.Unlock()
		if idle == nil || left <= 0 {
			return idle == nil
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
