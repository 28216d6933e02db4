package record

import (
	"fmt"
	"io"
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
	// maxWaiting is how many bytes of the trace can wait for the output.
	maxWaiting = 16 << 20
	// stallNotice is how long a write can take before the user is told.
	stallNotice = 2 * time.Second
)

// log is the trace on its way to the output. The goroutine that answers the
// job's holds never waits for that. A trace that has lost a block can't go on,
// so it is started again from a checkpoint, as one that has grown too large is.
type log struct {
	out          output
	spool        *spool.Spool
	current      *generation
	nextRestart  time.Duration // the earliest, after a failure
	isRecovering bool          // the current generation follows a failure, and the user has not been told
}

func (l *log) write(record trace.Record) { l.current.writer.Write(l.current.numbering.apply(record)) }

func (l *log) size() int64 { return l.current.writer.Size() }

// startLog creates the file and writes its header in one go, so that a kill is unlikely to leave it empty.
func (r *Recorder) startLog(out output) error {
	l := &log{out: out, spool: spool.New(maxWaiting)}
	r.log = l
	l.current = newGeneration(out, l.spool, func(g *generation) { g.writer.Write(r.Ledger.Header) })
	var openErr error
	l.current.queueStart(func(start []byte) error {
		openErr = out.Open()
		if openErr != nil {
			return openErr
		}
		_, err := out.Write(start)
		return err
	})

	// No job is held yet, and a file's faults are best known now. A pipe may be waiting for its reader.
	isWritten := l.spool.Drain(stallNotice)
	if !isWritten && !r.options.Output.Regular {
		return nil
	}
	if !l.spool.Drain(spool.Patience) {
		return fmt.Errorf("can't write the trace: its file system has not answered for %s; "+
			"choose another place with -o", units.Duration(spool.Patience))
	}
	if openErr != nil {
		return openErr
	}
	if err := l.current.flush(); err != nil {
		return fmt.Errorf("can't write the trace: %w; choose a place with free space with -o", err)
	}
	return nil
}

// flushLog queues what has been written, and restarts the trace if it has failed or grown too large.
func (r *Recorder) flushLog(clock *trace.Clock) {
	l := r.log
	canRestart := r.options.Output.Regular
	busyFor, isBusy := l.spool.Busy()
	if busyFor > stallNotice {
		r.WarnOnce(fmt.Sprintf("the trace's output has stalled; the job runs on, and up to %s wait in memory",
			units.Bytes(maxWaiting)))
	}
	err := l.current.flush()
	switch {
	case err != nil && !canRestart:
		r.WarnOnce(fmt.Sprintf("can't write the trace (%v), so it ends here; "+
			"the job runs on, and the verdict will cover all of it", err))
	case err != nil:
		r.WarnOnce(fmt.Sprintf("can't write the trace (%v); "+
			"the job runs on, and the file holds what came before until it can go on from a summary", err))
		if !isBusy && r.Ledger.Now >= l.nextRestart {
			l.isRecovering = true
			r.restart(clock)
		}
	case !l.current.isStarted.Load():
		// Only one start waits at a time.
	case l.isRecovering:
		l.isRecovering = false
		r.WarnOnce("the trace goes on, with a summary in place of the earlier events")
	case canRestart && r.isTooLarge():
		r.restart(clock)
	}
}

func (r *Recorder) isTooLarge() bool {
	// A live set that alone exceeds the limit must not be rewritten at every flush.
	return r.options.MaxSize > 0 && r.log.size() > max(r.options.MaxSize, 2*r.log.current.startSize)
}

// restart replaces the file by a checkpoint.
func (r *Recorder) restart(clock *trace.Clock) {
	began := time.Now()
	next := r.checkpoint(clock)
	if r.leavesLittleRoom(next) {
		if forgot := r.forgetEnded(0); forgot > 0 {
			next = r.checkpoint(clock)
		}
	}
	if r.leavesLittleRoom(next) {
		r.WarnOnce("what is live takes over half of --max-size, so the trace will exceed it")
	}
	r.log.current = next
	next.queueStart(r.log.out.Replace)
	const restFactor = 20
	r.log.nextRestart = r.Ledger.Now + max(time.Second, restFactor*time.Since(began))
}

// checkpoint composes a generation that starts with the ledger as it is.
func (r *Recorder) checkpoint(clock *trace.Clock) *generation {
	return newGeneration(r.log.out, r.log.spool, func(g *generation) {
		g.numbering = r.writeState(r.Ledger.Checkpoint, g.writer)
		g.writer.Write(clock)
	})
}

func (r *Recorder) leavesLittleRoom(g *generation) bool {
	return r.options.MaxSize > 0 && 2*g.writer.Size() > r.options.MaxSize
}

// closeLog gives a trace that has failed or is too large a last restart, and closes the output.
func (r *Recorder) closeLog(clock *trace.Clock) {
	l := r.log
	l.spool.Drain(spool.Patience)
	if _, isBusy := l.spool.Busy(); !isBusy && r.options.Output.Regular {
		err := l.current.flush()
		if err != nil || r.isTooLarge() {
			r.restart(clock)
		}
	}
	l.current.queueClose()
	if !l.spool.Drain(spool.Patience) {
		r.WarnOnce(fmt.Sprintf("the trace is incomplete, as its output has taken nothing for %s; "+
			"the verdict covers the whole run", units.Duration(spool.Patience)))
		return
	}
	if err := l.current.flush(); err != nil {
		r.WarnOnce(fmt.Sprintf("the trace is incomplete (%v); the verdict covers the whole run", err))
	}
}
