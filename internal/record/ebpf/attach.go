package ebpf

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/job/selector"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
)

// Attach traces running processes and their descendants until they are gone or the
// context ends. It is ready once the probes are live and the regions that exist
// have been counted. With a Summary, an error means a short trace.
func (s *Session) Attach(ctx context.Context, a *selector.Attachment) (record.Summary, error) {
	defer context.AfterFunc(ctx, func() { s.post(func() { s.done = true }) })()
	live := false
	s.selector = a.Selector
	s.isOver = func() bool {
		return live && a.IsOver(s.now(), s.living(func(*process) bool { return true }), s.Ledger.Processes)
	}
	s.tasks <- func() {
		s.onSettled = func() {
			s.err = a.Ready()
			live = s.err == nil
		}
		if a.IsOpen() {
			s.err = s.programs.ReportStrangers()
			s.chores = append(s.chores, &record.Chore{Interval: checkInterval, RestFactor: 50, Prepare: s.searchAgain(*a.Selector)})
		}
		if s.err == nil {
			s.err = s.joinTree(ctx)
		}
		if s.err == nil && len(s.Ledger.Processes) == 1 && a.Wait == 0 && ctx.Err() == nil {
			s.err = a.NothingFound()
		}
		s.listing.Hurry()
	}
	err := s.loop()
	summary := s.finish(err == nil)
	if err == nil && len(s.Ledger.Processes) == 1 && a.Wait > 0 {
		return nil, a.NothingFound()
	} else if err != nil && !live {
		return nil, err
	}
	return summary, err
}

func (s *Session) living(wanted func(*process) bool) (list []*ledger.Process) {
	for _, p := range s.processes {
		if wanted(p) {
			list = append(list, s.Ledger.Processes[p.id])
		}
	}
	return list
}

func (s *Session) isJoined(identity proc.Identity) bool {
	p := s.processes[identity.PID]
	return p != nil && p.started == identity.Started
}

// joinTree looks again until it finds nothing new, as a process can fork
// between the listing of /proc and the moment from which it is followed.
func (s *Session) joinTree(ctx context.Context) error {
	for joined := 1; joined > 0 && ctx.Err() == nil; {
		tree, err := s.selector.Find(s.isJoined)
		if err != nil {
			return err
		} else if joined, err = s.joinAll(tree, occasion{}); err != nil {
			return err
		}
		if s.selector.IsOpen() {
			break // the search goes on anyway, and may never find a quiet moment
		}
	}
	return nil
}

func (s *Session) joinAll(identities []proc.Identity, why occasion) (joined int, _ error) {
	var found []proc.Identity
	for _, identity := range identities {
		if isNew, err := s.programs.Follow(identity.PID); err != nil {
			return 0, fmt.Errorf("following process %d: %w", identity.PID, err)
		} else if isNew {
			found = append(found, identity)
		}
	}
	for _, identity := range found {
		if why.what == "" {
			s.catchUp()
		}
		if now, err := proc.Identify(identity.PID); err != nil || now.Started != identity.Started {
			s.programs.Forget(identity.PID)
			s.selector.PIDs = slices.Clone(s.selector.PIDs)
			if i := slices.Index(s.selector.PIDs, identity.PID); i >= 0 {
				s.selector.PIDs[i] = -1 // its number can go to another
			}
		} else if s.processes[identity.PID] == nil {
			s.join(now, why)
			joined++
		}
	}
	return joined, nil
}

// strangerExecuted looks at a program that has just been started outside the traced trees.
func (s *Session) strangerExecuted(h bpf.Header) {
	if identity, err := proc.Identify(h.PID); err == nil && s.selector.Matches(identity) {
		_, _ = s.joinAll([]proc.Identity{identity}, occasion{h, "it was started"}) // the next search says if that fails
	}
}

// searchAgain finds what came to match with no exec, as by a move to a cgroup. It has a selector of its own.
func (s *Session) searchAgain(own selector.Selector) func() record.Work {
	lastSearch := bpf.Now()
	return func() record.Work {
		known := map[int]uint64{}
		for pid, p := range s.processes {
			known[pid] = p.started
		}
		why := occasion{bpf.Header{Time: lastSearch}, "it came to match"}
		lastSearch = bpf.Now()
		return func() func(time.Duration) {
			found, err := own.Find(func(p proc.Identity) bool { return known[p.PID] == p.Started && known[p.PID] != 0 })
			return func(time.Duration) {
				if err == nil {
					_, err = s.joinAll(slices.DeleteFunc(found, func(p proc.Identity) bool { return known[p.PID] == p.Started }), why)
				}
				if err != nil {
					s.WarnOnce(fmt.Sprintf("processes that start from now on may be missed: %v", err))
				}
			}
		}
	}
}
