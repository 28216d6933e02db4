// Package selector finds the processes that a user has asked for. It reads /proc, and changes nothing.
package selector

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/host/cgroup"
	"github.com/mrtrace/mrtrace/internal/host/proc"
)

// Selector selects the processes that meet all its criteria. With none, it selects every process.
// It is not safe for concurrent use.
type Selector struct {
	// PIDs lists the processes. Job, Name and Cgroup don't go with it.
	PIDs []int
	// Job is a scheduler's or a launcher's job id, which a process has in its environment.
	Job string
	// Name matches a process's command name.
	Name *regexp.Regexp
	// Cgroup is one that a process is in, or below.
	Cgroup string
	// Owner, unless nil, is the user whose processes alone may be traced.
	Owner *int

	ancestors []int // this process and those above it; nil until they are needed
}

// IsOpen reports whether processes can come to match later.
func (s *Selector) IsOpen() bool { return len(s.PIDs) == 0 }

// Allows reports whether a process may be traced at all. That can change at an exec.
func (s *Selector) Allows(pid int) bool { return s.Owner == nil || proc.BelongsTo(pid, *s.Owner) }

// Check replaces each id that a user gave, which may be a thread's, with that of its process.
// It fails for one that can't be traced.
func (s *Selector) Check() error {
	for i, given := range s.PIDs {
		pid, err := proc.Select(given)
		if err != nil {
			return err
		}
		if !s.Allows(pid) {
			return fmt.Errorf("process %d is not user %d's own (it is another user's, or has more privilege); "+
				"only root can trace it", given, *s.Owner)
		}
		s.PIDs[i] = pid
	}
	return nil
}

// Matches reports whether a process is selected in its own right, and not as a descendant.
func (s *Selector) Matches(p proc.Identity) bool {
	if !s.IsOpen() {
		return slices.Contains(s.PIDs, p.PID)
	}
	return s.meetsCriteria(p) && s.isEligible(p)
}

func (s *Selector) meetsCriteria(p proc.Identity) bool {
	if p.IsKernel {
		return false
	}
	task := proc.Task(p.PID)
	if s.Name != nil && !s.Name.MatchString(task.Command(p.Name)) {
		return false
	}
	if s.Cgroup != "" && !cgroup.Contains(s.Cgroup, p.PID) {
		return false
	}
	if s.Job != "" {
		environment, _ := task.Environment()
		return jobenv.IsIn(environment, s.Job)
	}
	return true
}

// isEligible reports whether a process is to be traced if it, or an ancestor, meets the criteria.
func (s *Selector) isEligible(p proc.Identity) bool {
	if p.IsKernel || !s.Allows(p.PID) {
		return false
	}
	return !s.IsOpen() || !s.isPartOfTracing(p)
}

// Find lists the processes that match, and their descendants, parents first.
// Those that are known already are taken to match, and are listed too.
func (s *Selector) Find(isKnown func(proc.Identity) bool) ([]proc.Identity, error) {
	found, _, err := s.Search(isKnown)
	return found, err
}

// Search is like Find, and also lists those that it leaves out because they may not be traced.
func (s *Selector) Search(isKnown func(proc.Identity) bool) (found, refused []proc.Identity, err error) {
	tree, err := proc.Tree(func(p proc.Identity) bool { return isKnown(p) || s.Matches(p) })
	for _, p := range tree {
		switch {
		case isKnown(p) || s.isEligible(p):
			found = append(found, p)
		case p.IsKernel, s.IsOpen() && s.isPartOfTracing(p):
		default:
			refused = append(refused, p)
		}
	}
	return found, refused, err
}

// NothingFound returns an error that says what was looked for.
func (s *Selector) NothingFound() error {
	if !s.IsOpen() {
		return errors.New("the processes ended before mrtrace could attach")
	}
	whose := ""
	if s.Owner != nil {
		whose = fmt.Sprintf(" of user %d", *s.Owner)
	}
	host, _ := os.Hostname()
	return fmt.Errorf("no process%s on %s %s; `mrtrace ps` lists the ranks here, and --wait waits for one",
		whose, host, s.describeCriteria())
}

func (s *Selector) describeCriteria() string {
	var criteria []string
	if s.Job != "" {
		variables := strings.Join(jobenv.JobVariables(), ", ")
		criteria = append(criteria, fmt.Sprintf("has the job %q in its environment (%s)", s.Job, variables))
	}
	if s.Name != nil {
		criteria = append(criteria, fmt.Sprintf("has a command name that matches %q", s.Name))
	}
	if s.Cgroup != "" {
		criteria = append(criteria, fmt.Sprintf("is in the cgroup %q or below it", s.Cgroup))
	}
	if len(criteria) == 0 {
		return "can be traced"
	}
	return strings.Join(criteria, " and ")
}
