package totals

import (
	"slices"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// cudaDetector finds the processes that have loaded the CUDA driver.
type cudaDetector struct {
	recorder  *record.Recorder
	processes *record.Processes
}

func (d cudaDetector) look(p *record.Process) record.Work {
	if p.UsesCUDA {
		return nil
	}
	task := p.Thread
	return func() record.Apply {
		if !hasCUDADriver(task) {
			return nil
		}
		return func() { p.UsesCUDA = true }
	}
}

func hasCUDADriver(task proc.Task) bool {
	mappings, _ := task.Code()
	return slices.ContainsFunc(mappings, func(m proc.Mapping) bool { return strings.Contains(m.Path, "/libcuda") })
}

// noteGaps gives a process that is just starting the time to load the preloaded library.
func (d cudaDetector) noteGaps() {
	const longestStart = 5 * time.Second
	held := d.recorder.Ledger
	for p := range d.processes.All() {
		if !held.Header.Preload || d.recorder.Now()-held.Processes[p.ID].Time > longestStart {
			d.noteGap(p, 0)
		}
	}
}

func (d cudaDetector) noteGap(p *record.Process, _ time.Duration) {
	const reason = "it uses CUDA, of which only nvidia-smi's total can be seen without probes or the preloaded library"
	if p.UsesCUDA && !d.recorder.Ledger.Processes[p.ID].IsWrapped {
		d.recorder.NoteGap(p.ID, trace.Gap{Kind: trace.KindCUDADevice, Reason: reason})
	}
}
