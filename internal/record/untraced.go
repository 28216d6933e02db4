package record

import (
	"fmt"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// longestUntraced is how long a program that may not be traced can run without forbidding an all-clear.
// Healthy jobs call set-uid helpers, such as nvidia-modprobe and fusermount, which end at once.
const longestUntraced = 2 * time.Second

// untraced is a process of the job that may not be traced.
type untraced struct {
	identity proc.Identity
	starter  trace.ID
	since    time.Duration
	isNoted  bool
}

// Refuse takes a process of the job that may not be traced, so that the trace names it. Starter is the
// process that started it, or 0 if that is not in the trace. A tracker may give the same one again and again.
func (t *Processes) Refuse(identity proc.Identity, starter trace.ID) {
	known := t.untraced[identity.PID]
	if known == nil || known.identity.Started != identity.Started {
		known = &untraced{starter: starter, since: t.recorder.Now()}
		t.untraced[identity.PID] = known
	}
	known.identity = identity
}

// RefuseAll is Refuse for processes that were found in /proc.
func (t *Processes) RefuseAll(refused []proc.Identity) {
	for _, identity := range refused {
		t.Refuse(identity, t.IDOf(identity.Parent))
	}
}

// noteUntraced writes a gap for each refused process that has ended, or has run for long enough to matter.
func (t *Processes) noteUntraced() {
	for pid, u := range t.untraced {
		age := t.recorder.Now() - u.since
		isGone := (&Process{PID: pid, Started: u.identity.Started}).IsGone()
		switch {
		case t.Find(pid) != nil: // it was only in the middle of an exec
			delete(t.untraced, pid)
		case isGone:
			delete(t.untraced, pid)
			// Without probes, a process that was ending can't be told from one that was refused.
			if !u.isNoted && !t.recorder.Ledger.Header.Sampled {
				t.writeUntraced(u, "its helper %s ran untraced, as only root may trace it", max(age, time.Millisecond))
			}
		case age >= longestUntraced && !u.isNoted:
			u.isNoted = t.writeUntraced(u, "the job's process %s was not traced: its file may not be read, "+
				"or it has more privilege, so only root may trace it", 0)
		}
	}
}

// writeUntraced reports whether there was a process to give the gap to. Reason has a verb for the name.
func (t *Processes) writeUntraced(u *untraced, reason string, duration time.Duration) bool {
	owner := u.starter
	if owner == 0 || t.recorder.Ledger.Processes[owner] == forgotten {
		owner = t.oldest()
	}
	if owner == 0 {
		return false
	}
	gap := trace.Gap{Reason: fmt.Sprintf(reason, u.identity.Name), Duration: duration, IsOfOther: true}
	t.recorder.NoteGap(owner, gap)
	return true
}

// oldest returns the ID of the first process that is still running, or 0.
func (t *Processes) oldest() (id trace.ID) {
	for p := range t.All() {
		if id == 0 || p.ID < id {
			id = p.ID
		}
	}
	return id
}
