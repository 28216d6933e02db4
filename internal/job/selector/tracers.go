package selector

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/host/proc"
)

// helperPrefix starts the names of the processes that a tracer starts, such as its guardian.
const helperPrefix = "mrt-"

// isPartOfTracing reports whether a process is a tracer, or has started one and so waits for it.
func (s *Selector) isPartOfTracing(p proc.Identity) bool {
	if s.ancestors == nil {
		s.ancestors = lineageOf(os.Getpid())
	}
	if p.PID == os.Getpid() || p.Parent == os.Getpid() {
		return true
	}
	// With everything selected, the shell that the user typed in is as good as any other process.
	hasCriteria := s.Job != "" || s.Name != nil || s.Cgroup != ""
	if hasCriteria && slices.Contains(s.ancestors, p.PID) {
		return true
	}
	return isTracerCommand(proc.Task(p.PID).Arguments())
}

// lineageOf lists a process and its ancestors.
func lineageOf(pid int) []int {
	var pids []int
	for {
		p, err := proc.Identify(pid)
		if err != nil {
			return pids
		}
		pids = append(pids, p.PID)
		pid = p.Parent
	}
}

// isTracerCommand reports whether a command line is that of a tracer or its helper, or of something
// such as sudo that has started one. A command that has started `mrtrace run` is not among them: it
// can be the job's launcher.
func isTracerCommand(args []string) bool {
	if len(args) == 0 {
		return false
	}
	if strings.HasPrefix(filepath.Base(args[0]), helperPrefix) {
		return true
	}
	for i, arg := range args[:len(args)-1] {
		if !isMrtrace(arg) {
			continue
		}
		switch args[i+1] {
		case "attach", "top", "ps":
			return true
		case "run":
			if i == 0 {
				return true
			}
		}
	}
	return false
}

func isMrtrace(path string) bool {
	name := filepath.Base(path)
	return name == "mrtrace" || name == filepath.Base(os.Args[0])
}
