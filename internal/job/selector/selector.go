// Package selector finds the processes that a user has asked for.
package selector

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/host/cgroup"
	"github.com/mrtrace/mrtrace/internal/host/proc"
)

// Selector selects the processes that meet all its criteria, or with none all. It is not safe for concurrent use.
type Selector struct {
	PIDs   []int // which no other criterion goes with
	Job    string
	Name   *regexp.Regexp
	Cgroup string
	Owner  *int // whose processes alone may be traced

	ancestors []int
}

// IsOpen reports whether processes can come to match later.
func (s *Selector) IsOpen() bool { return len(s.PIDs) == 0 }

// Allows reports whether a process may be traced at all. That can change at an exec.
func (s *Selector) Allows(pid int) bool { return s.Owner == nil || proc.BelongsTo(pid, *s.Owner) }

// Check resolves the pids that a user gave.
func (s *Selector) Check() (err error) {
	for i, pid := range s.PIDs {
		if s.PIDs[i], err = proc.Select(pid); err != nil {
			return err
		} else if !s.Allows(s.PIDs[i]) {
			return fmt.Errorf("process %d is not user %d's own (it is another user's, or has more privilege); only root can trace it", pid, *s.Owner)
		}
	}
	return nil
}

// Matches looks at one process.
func (s *Selector) Matches(p proc.Identity) bool {
	if !s.IsOpen() {
		return slices.Contains(s.PIDs, p.PID)
	}
	task := proc.Task(p.PID)
	if p.IsKernel || s.Name != nil && !s.Name.MatchString(task.Command(p.Name)) || s.Cgroup != "" && !cgroup.Contains(s.Cgroup, p.PID) {
		return false
	}
	if s.Job != "" {
		if environment, _ := task.Environment(); !jobenv.IsIn(environment, s.Job) {
			return false
		}
	}
	return s.Allows(p.PID) && !s.isPartOfTracing(p)
}

// isPartOfTracing reports whether a process is a tracer, or has started one and so waits for it.
func (s *Selector) isPartOfTracing(p proc.Identity) bool {
	if s.ancestors == nil {
		for self, err := proc.Identify(os.Getpid()); err == nil; self, err = proc.Identify(self.Parent) {
			s.ancestors = append(s.ancestors, self.PID)
		}
	}
	// With everything selected, the shell that the user typed in is as good as any other process.
	if isAll := s.Job == "" && s.Name == nil && s.Cgroup == ""; p.Parent == os.Getpid() || !isAll && slices.Contains(s.ancestors, p.PID) {
		return true
	}
	args := proc.Task(p.PID).Arguments()
	for i, arg := range args {
		name := filepath.Base(arg)
		isTracer := (name == "mrtrace" || name == filepath.Base(os.Args[0])) && i+1 < len(args) &&
			(slices.Contains([]string{"attach", "top", "ps"}, args[i+1]) || i == 0 && args[1] == "run")
		if isTracer || i == 0 && strings.HasPrefix(name, "mrt-") {
			return true
		}
	}
	return p.PID == os.Getpid()
}

// Find lists the processes that match, and their descendants, parents first.
// Those that are known already are taken to match, and are listed too.
func (s *Selector) Find(isKnown func(proc.Identity) bool) ([]proc.Identity, error) {
	tree, err := proc.Tree(func(p proc.Identity) bool { return isKnown(p) || s.Matches(p) })
	return slices.DeleteFunc(tree, func(p proc.Identity) bool {
		return !isKnown(p) && (p.IsKernel || !s.Allows(p.PID) || s.IsOpen() && s.isPartOfTracing(p))
	}), err
}

// NothingFound says what was looked for.
func (s *Selector) NothingFound() error {
	if !s.IsOpen() {
		return errors.New("the processes ended before mrtrace could attach")
	}
	var criteria []string
	if s.Job != "" {
		criteria = append(criteria, fmt.Sprintf("has the job %q in its environment (%s)", s.Job, strings.Join(jobenv.JobVariables(), ", ")))
	}
	if s.Name != nil {
		criteria = append(criteria, fmt.Sprintf("has a command name that matches %q", s.Name))
	}
	if s.Cgroup != "" {
		criteria = append(criteria, fmt.Sprintf("is in the cgroup %q or below it", s.Cgroup))
	}
	whose := ""
	if s.Owner != nil {
		whose = fmt.Sprintf(" of user %d", *s.Owner)
	}
	if len(criteria) == 0 {
		criteria = []string{"can be traced"}
	}
	host, _ := os.Hostname()
	return fmt.Errorf("no process%s on %s %s; `mrtrace ps` lists the ranks here, and --wait waits for one", whose, host, strings.Join(criteria, " and "))
}
