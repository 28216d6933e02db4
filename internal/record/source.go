package record

import (
	"context"
	"time"

	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/job/selector"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Source feeds a session with records. Its methods are called on the loop's goroutine, in the
// order in which they stand here. A panic in one ends the recording, and does the job no harm.
type Source interface {
	// Describe adds what the source watches to the header. The trace has not been started yet.
	Describe(header *trace.Header)
	// Open gives the source its session. Here it can call Schedule, OnTurn and OnFlush.
	Open(session *Session)
	// CatchUp writes all that happened before a time, which is an Uptime. It does not wait.
	CatchUp(until time.Duration)
	// Finish writes the source's last records, and starts to take out of the job what it put in.
	// It is also called after a fault. CatchUp is not called again.
	Finish()
	// Close releases the rest, which may be slow. The trace is complete by then, or was never started.
	Close()
}

// Tracker is the source that also finds the processes: it keeps Session.Processes, in which the
// other sources look them up. A session has one, and its loop sleeps in that one's Wait.
type Tracker interface {
	Source

	// Follow gets ready to trace a job that has not been started, and sees to it that the relay has
	// a witness. After an error the job is never started. Cleanup is called once the job has ended.
	Follow(job *launch.Job, relay *launch.Relay) (cleanup func(), err error)
	// Join, in place of Follow, enters the running processes that a selector finds. The tracker calls
	// ready once, on the loop's goroutine, when it is watching them and has counted what they hold.
	Join(ctx context.Context, selected *selector.Selector, ready func()) error

	// Wait returns when there may be something to do, at the deadline, or after Wake. The tracker
	// must return often enough for its periodic tasks, which start only between two calls.
	Wait(deadline time.Time)
	// Wake ends the present Wait, or the next. Any goroutine may call it, at any time.
	Wake()

	// Stop is called as soon as the loop has ended, before the last CatchUp. From then on the
	// tracker holds no thread of the job. Orderly is false after a fault, when the job may still run.
	Stop(orderly bool)
}

// Poller is a Tracker that only looks in /proc from time to time. So it learns of a process late, and
// leaves its Space to the source that needs it.
type Poller interface {
	Tracker

	// Meet returns the process that runs under a pid now, and enters it if it is new. With hasExecuted,
	// the caller knows that the program in the table has been replaced. It is nil if that can't be traced.
	Meet(pid int, hasExecuted bool) *Process
}
