package record

import (
	"github.com/mrtrace/mrtrace/internal/host/meminfo"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// countsTask records the processes' descriptors, mappings and zombies. It is apart
// from totalsTask, so that a long list does not hold up the samples of memory.
func countsTask(recorder *Recorder, processes *Processes) *Task {
	const unreadable = "its descriptors and mappings may not be read, so they were not counted"
	var counter meminfo.Counter
	prepare := func() Work {
		var subjects []meminfo.Subject
		for p := range processes.All() {
			if !p.SharesMemory {
				subjects = append(subjects, meminfo.Subject{ID: p.ID, Task: p.Thread})
			}
		}
		began := recorder.Now()
		return func() Apply {
			samples, denied := counter.Take(began, subjects)
			return func() {
				for _, sample := range samples {
					recorder.WriteSample(sample)
				}
				for _, id := range denied {
					recorder.NoteGap(id, trace.Gap{Reason: unreadable})
				}
			}
		}
	}
	return &Task{Interval: SampleInterval, RestFactor: 50, Prepare: prepare}
}
