package record

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mrtrace/mrtrace/internal/record/spool"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// output is an outfile.File. Any of its methods can hang.
type output interface {
	io.WriteCloser
	Open() error
	Replace(start []byte) error
}

const (
	mostWaiting = 16 << 20
	stallNotice = 2 * time.Second
)

var errBehind = errors.New("its output is too far behind")

// log is the trace on its way to the output. The goroutine that answers the
// job's holds never waits for that. A trace that has lost a block can't go on,
// so it is started again from a checkpoint, as one that has grown too large is.
type log struct {
	*edition
	out            output
	spool          *spool.Spool
	checkpointSize int64
	nextRestart    time.Duration // after a failure
	isRecovering   bool
}

// edition is the trace from its start, or from a checkpoint.
type edition struct {
	log       *log
	writer    *trace.Writer
	numbering numbering
	start     *bytes.Buffer // nil once it has been queued
	refusal   atomic.Pointer[error]
	isStarted atomic.Bool
}

// Write takes a block from the writer, which gives it no more after an error.
func (e *edition) Write(block []byte) (int, error) {
	if e.start != nil {
		return e.start.Write(block)
	}
	kept := bytes.Clone(block)
	if !e.log.spool.Add(len(kept), func() {
		e.attempt(func() error {
			_, err := e.log.out.Write(kept)
			return err
		})
	}) {
		return 0, errBehind
	}
	return len(block), nil
}

// attempt runs on the spool's goroutine.
func (e *edition) attempt(write func() error) {
	if e.refusal.Load() != nil {
		return
	} else if err := write(); err != nil {
		e.refusal.Store(&err)
	} else {
		e.isStarted.Store(true)
	}
}

// flush returns why the edition can't go on, if it can't.
func (e *edition) flush() error {
	err := e.writer.Flush()
	if refusal := e.refusal.Load(); refusal != nil {
		err = *refusal
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno // without the random name of a temporary file
	}
	return err
}

func (l *log) write(record trace.Record) { l.writer.Write(l.numbering.apply(record)) }

// compose has fill write the start of a new edition, in memory.
func (l *log) compose(fill func(*edition)) *edition {
	e := &edition{log: l, start: &bytes.Buffer{}}
	e.writer = trace.NewWriter(e)
	fill(e)
	if err := e.writer.Flush(); err != nil {
		e.refusal.Store(&err)
	}
	return e
}

// publish queues an edition's start in one piece. That is not counted, as its size follows the ledger's and only one waits at a time.
func (l *log) publish(e *edition, put func(start []byte) error) {
	start := e.start.Bytes()
	e.start, l.edition, l.checkpointSize = nil, e, int64(len(start))
	l.spool.Add(0, func() { e.attempt(func() error { return put(start) }) })
}

// startLog creates the file and writes its header in one go, so that a kill is unlikely to leave it empty.
func (r *Recorder) startLog(out output) error {
	r.log = &log{out: out, spool: spool.New(mostWaiting)}
	var openErr error
	r.log.publish(r.log.compose(func(e *edition) { e.writer.Write(r.Ledger.Header) }), func(start []byte) (err error) {
		if openErr = out.Open(); openErr == nil {
			_, err = out.Write(start)
		}
		return err
	})
	// No job is held yet, and a file's faults are best known now. A pipe may be waiting for its reader.
	if !r.log.spool.Drain(stallNotice) && !r.options.Output.Regular {
		return nil
	} else if !r.log.spool.Drain(spool.Patience) {
		return fmt.Errorf("can't write the trace: its file system has not answered for %s; choose another place with -o", units.Duration(spool.Patience))
	}
	if err := r.log.flush(); err != nil && openErr == nil {
		return fmt.Errorf("can't write the trace: %w; choose a place with free space with -o", err)
	}
	return openErr
}

func (r *Recorder) flushLog(clock *trace.Clock) {
	l, canRestart := r.log, r.options.Output.Regular
	busyFor, isBusy := l.spool.Busy()
	if busyFor > stallNotice {
		r.WarnOnce(fmt.Sprintf("the trace's output has stalled; the job runs on, and up to %s wait in memory", units.Bytes(mostWaiting)))
	}
	switch err := l.flush(); {
	case err != nil && !canRestart:
		r.WarnOnce(fmt.Sprintf("can't write the trace (%v), so it ends here; the job runs on, and the verdict will cover all of it", err))
	case err != nil:
		r.WarnOnce(fmt.Sprintf("can't write the trace (%v); the job runs on, and the file holds what came before until it can go on from a summary", err))
		if !isBusy && r.Ledger.Now >= l.nextRestart {
			l.isRecovering = true
			r.restart(clock)
		}
	case !l.isStarted.Load():
	case l.isRecovering:
		l.isRecovering = false
		r.WarnOnce("the trace goes on, with a summary in place of the earlier events")
	case canRestart && r.isTooLarge():
		r.restart(clock)
	}
}

func (r *Recorder) isTooLarge() bool {
	// A live set that alone exceeds the limit must not be rewritten at every flush.
	return r.options.MaxSize > 0 && r.log.writer.Size() > max(r.options.MaxSize, 2*r.log.checkpointSize)
}

// restart replaces the file by a checkpoint.
func (r *Recorder) restart(clock *trace.Clock) {
	checkpoint := func(e *edition) {
		e.numbering = r.writeState(r.Ledger.Checkpoint, e.writer)
		e.writer.Write(clock)
	}
	isCramped := func(e *edition) bool { return r.options.MaxSize > 0 && 2*e.writer.Size() > r.options.MaxSize }
	l, began := r.log, time.Now()
	next := l.compose(checkpoint)
	if isCramped(next) && r.forgetEnded(0) > 0 {
		next = l.compose(checkpoint)
	}
	if isCramped(next) {
		r.WarnOnce("what is live takes over half of --max-size, so the trace will exceed it")
	}
	l.publish(next, l.out.Replace)
	const restFactor = 20
	l.nextRestart = r.Ledger.Now + max(time.Second, restFactor*time.Since(began))
}

func (r *Recorder) closeLog(clock *trace.Clock) {
	l := r.log
	l.spool.Drain(spool.Patience)
	if _, isBusy := l.spool.Busy(); !isBusy && r.options.Output.Regular && (l.flush() != nil || r.isTooLarge()) {
		r.restart(clock)
	}
	last := l.edition
	l.spool.Add(0, func() {
		if err := l.out.Close(); err != nil {
			last.refusal.CompareAndSwap(nil, &err)
		}
	})
	if !l.spool.Drain(spool.Patience) {
		r.WarnOnce(fmt.Sprintf("the trace is incomplete, as its output has taken nothing for %s; the verdict covers the whole run", units.Duration(spool.Patience)))
	} else if err := l.flush(); err != nil {
		r.WarnOnce(fmt.Sprintf("the trace is incomplete (%v); the verdict covers the whole run", err))
	}
}
