package record

import (
	"fmt"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/nvsmi"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// gpuSampler sets nvidia-smi's totals beside the ledger's, for the processes that use CUDA.
type gpuSampler struct {
	recorder  *Recorder
	processes *Processes
	hasAsked  bool
	hasFailed bool
}

// task does not rest, as the query itself waits for its turn.
func (g *gpuSampler) task() *Task { return &Task{Interval: time.Second, Prepare: g.prepare} }

func (g *gpuSampler) close() {
	if g.hasAsked {
		nvsmi.Leave()
	}
}

func (g *gpuSampler) prepare() Work {
	if g.hasFailed {
		return nil
	}
	before := map[*ledger.Process]int64{}
	for p := range g.processes.All() {
		if p.UsesCUDA {
			entry := g.recorder.Ledger.Processes[p.ID]
			before[entry] = entry.OwnGPUBytes()
		}
	}
	if len(before) == 0 || !nvsmi.Installed() {
		return nil
	}
	g.hasAsked = true
	return func() Apply {
		totals, err := nvsmi.Query()
		if err != nil {
			return func() { g.giveUp(err) }
		}
		return func() { g.write(totals, before) }
	}
}

func (g *gpuSampler) giveUp(err error) {
	g.hasFailed = true
	g.recorder.WarnOnce(fmt.Sprintf("%v; the GPUs' totals are not sampled", err))
}

// write takes the bytes that each process had on a GPU, by the ledger, before nvidia-smi was started.
func (g *gpuSampler) write(totals *nvsmi.Totals, before map[*ledger.Process]int64) {
	now := g.recorder.Now()
	all := trace.GPU{
		Time: now, Used: totals.Used, Total: totals.Total, BAR1Used: totals.BAR1Used, BAR1Total: totals.BAR1Total,
	}
	for p, earlier := range before {
		// nvidia-smi looked at some time in between.
		explained := max(earlier, p.OwnGPUBytes())
		all.Explained += explained
		all.BAR1Explained += bar1Bytes(p)
		if own, isListed := totals.ByPID[int(p.PID)]; isListed {
			g.recorder.WriteSample(&trace.Sample{Time: now, Process: p.ID, Readings: []trace.Reading{
				{Metric: trace.MetricGPUMemory, Value: own.Used},
				{Metric: trace.MetricUnexplainedGPUMemory, Value: own.Used - explained},
				{Metric: trace.MetricGPULimit, Value: own.Memory.Limit},
				{Metric: trace.MetricGPUHeadroom, Value: own.Memory.Headroom},
				{Metric: trace.MetricBAR1Limit, Value: own.BAR1.Limit},
				{Metric: trace.MetricBAR1Headroom, Value: own.BAR1.Headroom},
			}})
		}
	}
	g.recorder.Write(&all)
}

// bar1Bytes is the GPU memory that a process has pinned, which takes as much of BAR1.
func bar1Bytes(p *ledger.Process) (total int64) {
	for kind, account := range p.Accounts {
		if kind.Has(trace.Registers) && kind.Info().Overlaps == trace.BorrowedHere {
			total += account.OnGPU(0)
		}
	}
	return total
}
