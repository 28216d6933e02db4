package totals

import (
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// cudaDetector finds the processes that have loaded the CUDA driver.
type cudaDetector struct{ recorder *record.Recorder }

func (d cudaDetector) look(p *record.Process) record.Work {
	if p.UsesCUDA {
		return nil
	}
	task := p.Thread
	return func() record.Apply {
		if !hasCUDADriver(task) {
			return nil
		}
		return func() { d.mark(p) }
	}
}

func hasCUDADriver(task proc.Task) bool {
	mappings, _ := task.Code()
	return slices.ContainsFunc(mappings, func(m proc.Mapping) bool { return strings.Contains(m.Path, "/libcuda") })
}

func (d cudaDetector) mark(p *record.Process) {
	const reason = "it uses CUDA, of which only nvidia-smi's total can be seen without probes"
	p.UsesCUDA = true
	d.recorder.NoteGap(p.ID, trace.Gap{Kind: trace.KindCUDADevice, Reason: reason})
}
