package record

import (
	"bytes"
	"errors"
	"sync/atomic"
	"syscall"

	"github.com/mrtrace/mrtrace/internal/record/fault"
	"github.com/mrtrace/mrtrace/internal/record/spool"
	"github.com/mrtrace/mrtrace/internal/trace"
)

var errBehind = errors.New("its output is too far behind")

// generation is one file's worth of the trace: from the header, or from a checkpoint that replaces
// all before it. Its start is composed in memory, and the blocks after that go through the spool.
type generation struct {
	out       output
	spool     *spool.Spool
	writer    *trace.Writer
	numbering numbering
	start     *bytes.Buffer // nil once it has been queued
	startSize int64

	// The spool's goroutine sets these.
	failure   atomic.Pointer[error]
	isStarted atomic.Bool // the output has taken its start
}

// newGeneration has fill write the start of a generation, in memory.
func newGeneration(out output, queue *spool.Spool, fill func(*generation)) *generation {
	g := &generation{out: out, spool: queue, start: &bytes.Buffer{}}
	g.writer = trace.NewWriter(g)
	fill(g)
	if err := g.writer.Flush(); err != nil {
		g.failure.Store(&err)
	}
	return g
}

// queueStart has put called with the start, in one piece. That does not count against the spool's
// limit, as its size follows the ledger's and only one waits at a time.
func (g *generation) queueStart(put func(start []byte) error) {
	start := g.start.Bytes()
	g.start = nil
	g.startSize = int64(len(start))
	g.queue(0, func() error { return put(start) })
}

// Write takes a block from the writer, which gives it no more after an error.
func (g *generation) Write(block []byte) (int, error) {
	if g.start != nil {
		return g.start.Write(block)
	}
	kept := bytes.Clone(block)
	hasRoom := g.queue(len(kept), func() error {
		_, err := g.out.Write(kept)
		return err
	})
	if !hasRoom {
		return 0, errBehind
	}
	return len(block), nil
}

// queue has the spool do a write, unless an earlier one has failed by then.
func (g *generation) queue(size int, write func() error) (hasRoom bool) {
	return g.spool.Add(size, func() {
		if g.failure.Load() != nil {
			return
		}
		if err := fault.Try(write); err != nil {
			g.failure.Store(&err)
			return
		}
		g.isStarted.Store(true)
	})
}

// queueClose has the spool close the output, even after a failure.
func (g *generation) queueClose() {
	g.spool.Add(0, func() {
		if err := fault.Try(g.out.Close); err != nil {
			g.failure.CompareAndSwap(nil, &err)
		}
	})
}

// flush queues what the writer has. It returns why the generation can't go on, if it can't.
func (g *generation) flush() error {
	err := g.writer.Flush()
	if failure := g.failure.Load(); failure != nil {
		err = *failure
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno // without the random name of a temporary file
	}
	return err
}
