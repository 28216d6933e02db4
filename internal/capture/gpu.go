package capture

import (
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/internal/nvsmi"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func (s *session) usesCUDA(p *process) bool {
	return slices.ContainsFunc(s.ledger.Processes[p.id].Libraries, func(l trace.Library) bool { return l.Kind == trace.KindCUDADevice })
}

// askNvidiaSMI sets nvidia-smi's totals beside the ledger's.
func (s *session) askNvidiaSMI() (work func() func()) {
	before := map[*process]int64{}
	for _, p := range s.processes {
		if s.usesCUDA(p) {
			before[p] = s.ledger.Processes[p.id].OwnGPUBytes()
		}
	}
	if len(before) == 0 || s.nvidiaSMIFailed || !nvsmi.Installed() {
		return nil
	}
	return func() func() {
		totals, err := nvsmi.Query()
		return func() {
			if s.nvidiaSMIFailed = err != nil; s.nvidiaSMIFailed {
				s.warnOnce(fmt.Sprintf("%v; the GPUs' totals are not sampled", err))
			} else {
				s.sampleGPUs(totals, before)
			}
		}
	}
}

func (s *session) sampleGPUs(totals *nvsmi.Totals, before map[*process]int64) {
	all := trace.GPU{Time: s.now(), Used: totals.Used, Total: totals.Total, BAR1Used: totals.BAR1Used, BAR1Total: totals.BAR1Total}
	for p, earlier := range before {
		held := s.ledger.Processes[p.id]
		// nvidia-smi looked at some time in between.
		explained := max(earlier, held.OwnGPUBytes())
		all.Explained += explained
		for _, kind := range []trace.Kind{trace.KindMR, trace.KindGDR} {
			if account := held.Accounts[kind]; account != nil {
				all.BAR1Explained += account.OnGPU(0)
			}
		}
		if own, listed := totals.ByPID[p.pid]; listed && held.Exit == nil {
			s.writeSample(&trace.Sample{Time: all.Time, Process: p.id, Readings: []trace.Reading{
				{Metric: trace.MetricGPUMemory, Value: own.Used}, {Metric: trace.MetricUnexplainedGPUMemory, Value: own.Used - explained},
				{Metric: trace.MetricGPULimit, Value: own.Limit}, {Metric: trace.MetricGPUHeadroom, Value: own.Headroom},
			}})
		}
	}
	s.write(&all)
}
