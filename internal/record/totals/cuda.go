package totals

import (
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// cudaDetector finds the processes that have loaded the CUDA driver. It reads a process's
// mappings only when the totals show that the size of its libraries has changed.
type cudaDetector struct {
	recorder  *record.Recorder
	processes *record.Processes
	codeSizes map[*record.Process]int64 // as they were at the last look
}

func (d *cudaDetector) prepare() record.Work {
	sizes := map[*record.Process]int64{}
	changed := map[*record.Process]proc.Task{}
	for p := range d.processes.All() {
		size, _ := d.recorder.Ledger.Processes[p.ID].Samples.Latest(trace.MetricCodeFiles)
		sizes[p] = size
		if size != d.codeSizes[p] && !p.UsesCUDA {
			changed[p] = p.Thread
		}
	}
	d.codeSizes = sizes
	if len(changed) == 0 {
		return nil
	}
	return func() record.Apply {
		var users []*record.Process
		for p, task := range changed {
			if hasCUDADriver(task) {
				users = append(users, p)
			}
		}
		return func() { d.mark(users) }
	}
}

func hasCUDADriver(task proc.Task) bool {
	mappings, _ := task.Code()
	return slices.ContainsFunc(mappings, func(m proc.Mapping) bool { return strings.Contains(m.Path, "/libcuda") })
}

func (d *cudaDetector) mark(users []*record.Process) {
	const reason = "it uses CUDA, of which only nvidia-smi's total can be seen without probes"
	for _, p := range users {
		p.UsesCUDA = true
		d.recorder.NoteGap(p.ID, trace.Gap{Kind: trace.KindCUDADevice, Reason: reason})
	}
}
