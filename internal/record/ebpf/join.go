package ebpf

import (
	"context"
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/job/selector"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
)

// joiner finds the running processes that a selector matches, and has the programs follow them.
type joiner struct {
	programs  *bpf.Programs
	recorder  *record.Recorder
	processes *record.Processes
	selector  *selector.Selector
	catchUp   func()
	join      func(proc.Identity, trigger) *process
}

// joinTree looks again until it finds nothing new, as a process can fork
// between the listing of /proc and the moment from which it is followed.
func (j *joiner) joinTree(ctx context.Context) error {
	for ctx.Err() == nil {
		tree, refused, err := j.selector.Search(j.isJoined)
		if err != nil {
			return err
		}
		joined, err := j.joinAll(tree, trigger{})
		j.processes.RefuseAll(refused)
		// For an open selector the search goes on anyway, and may never find a quiet moment.
		if err != nil || joined == 0 || j.selector.IsOpen() {
			return err
		}
	}
	return nil
}

func (j *joiner) isJoined(identity proc.Identity) bool {
	p := j.processes.Find(identity.PID)
	return p != nil && p.Started == identity.Started
}

// joinAll follows all the processes first, which is quick, and then places their probes.
func (j *joiner) joinAll(identities []proc.Identity, why trigger) (joined int, err error) {
	var followed []proc.Identity
	for _, identity := range identities {
		isNew, err := j.programs.Follow(identity.PID)
		if err != nil {
			return 0, fmt.Errorf("following process %d: %w", identity.PID, err)
		}
		if isNew {
			followed = append(followed, identity)
		}
	}
	for _, identity := range followed {
		if why.isNone() {
			j.catchUp()
		}
		current, err := proc.Identify(identity.PID)
		if err != nil || current.Started != identity.Started {
			j.drop(identity.PID)
		} else if j.processes.Find(identity.PID) == nil {
			j.join(current, why)
			joined++
		}
	}
	return joined, nil
}

// drop gives up a process that ended before it was joined. It is no longer selected, as its pid can go to another.
func (j *joiner) drop(pid int) {
	j.programs.Forget(pid)
	if i := slices.Index(j.selector.PIDs, pid); i >= 0 {
		j.selector.PIDs = slices.Clone(j.selector.PIDs)
		j.selector.PIDs[i] = -1 // a selector with no pids would match all
	}
}

// strangerExecuted looks at a program that has just been started outside the traced trees.
func (j *joiner) strangerExecuted(h bpf.Header) {
	identity, err := proc.Identify(h.PID)
	if err == nil && j.selector.Matches(identity) {
		why := trigger{Header: h, what: "it was started"}
		_, _ = j.joinAll([]proc.Identity{identity}, why) // the next search says if that fails
	}
}

// searchTask finds what came to match with no exec, as by a move to a cgroup.
func (j *joiner) searchTask() *record.Task {
	own := *j.selector // as a selector is not safe for concurrent use
	lastSearch := bpf.Now()
	prepare := func() record.Work {
		isKnown := j.processes.Snapshot()
		why := trigger{Header: bpf.Header{Time: lastSearch}, what: "it came to match"}
		lastSearch = bpf.Now()
		return func() record.Apply {
			found, refused, err := own.Search(isKnown)
			return func() {
				if err == nil {
					_, err = j.joinAll(slices.DeleteFunc(found, isKnown), why)
					j.processes.RefuseAll(refused)
				}
				if err != nil {
					j.recorder.WarnOnce(fmt.Sprintf("processes that start from now on may be missed: %v", err))
				}
			}
		}
	}
	return &record.Task{Interval: checkInterval, RestFactor: 50, Prepare: prepare}
}
