package record

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// WatchLibraries schedules a task that looks at each new process, and again when it has loaded more code.
// Look is like a Task's Prepare, for one process.
func (s *Session) WatchLibraries(look func(*Process) Work) {
	w := &libraryWatcher{recorder: s.Recorder, processes: s.Processes, look: look}
	s.Schedule(&Task{Interval: SampleInterval, RestFactor: 50, Prepare: w.prepare})
}

type libraryWatcher struct {
	recorder  *Recorder
	processes *Processes
	look      func(*Process) Work
	sizes     map[*Process]int64 // trace.MetricCodeFiles at the last look
}

func (w *libraryWatcher) prepare() Work {
	sizes := map[*Process]int64{}
	var works []Work
	for p := range w.processes.All() {
		sizes[p], _ = w.recorder.Ledger.Processes[p.ID].Samples.Latest(trace.MetricCodeFiles)
		if before, isKnown := w.sizes[p]; isKnown && sizes[p] == before {
			continue
		}
		if work := w.look(p); work != nil {
			works = append(works, work)
		}
	}
	w.sizes = sizes
	if len(works) == 0 {
		return nil
	}
	return func() Apply { return doAll(works) }
}

func doAll(works []Work) Apply {
	var applies []Apply
	for _, work := range works {
		if apply := work(); apply != nil {
			applies = append(applies, apply)
		}
	}
	return func() {
		for _, apply := range applies {
			apply()
		}
	}
}

// lookForHardware records the hardware that a process can use unwatched.
func (r *Recorder) lookForHardware(p *Process) Work {
	task := p.Thread
	return func() Apply {
		found := unwatchedIn(task)
		return func() {
			for _, unwatched := range found {
				r.noteUnwatched(p.ID, unwatched)
			}
		}
	}
}

// unwatchedIn reads a task's mappings only if it has some such hardware.
func unwatchedIn(task proc.Task) (found []trace.Unwatched) {
	present := middleware.HardwareIn(os.DirFS(task.Root()))
	if len(present) == 0 {
		return nil
	}
	mappings, _ := task.Code()
	for _, hardware := range present {
		drivesIt := func(m proc.Mapping) bool { return hardware.IsDrivenBy(filepath.Base(m.Path)) }
		if i := slices.IndexFunc(mappings, drivesIt); i >= 0 {
			found = append(found, trace.Unwatched{Hardware: hardware.Name, Library: filepath.Base(mappings[i].Path)})
		}
	}
	return found
}

// noteUnwatched writes the record, unless the process has one for that hardware.
func (r *Recorder) noteUnwatched(process trace.ID, unwatched trace.Unwatched) {
	isSame := func(known trace.Unwatched) bool { return known.Hardware == unwatched.Hardware }
	if slices.ContainsFunc(r.Ledger.Processes[process].Unwatched, isSame) {
		return
	}
	unwatched.Process = process
	unwatched.Time = r.Now()
	r.Write(&unwatched)
}
