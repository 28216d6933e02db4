package record

import (
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/nvsmi"
	"github.com/mrtrace/mrtrace/internal/host/rdma"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Work may block, and runs beside the recorder. What it returns is for the recorder's goroutine again, and is given the time.
type Work func() (conclude func(now time.Duration))

// AskNvidiaSMI sets nvidia-smi's totals beside the ledger's, for the processes that use CUDA. It returns nil if there is nothing to do.
func (r *Recorder) AskNvidiaSMI(users []*ledger.Process) Work {
	if len(users) == 0 || r.noNvidiaSMI || !nvsmi.Installed() {
		return nil
	}
	before := map[*ledger.Process]int64{}
	for _, p := range users {
		before[p] = p.OwnGPUBytes()
	}
	return func() func(time.Duration) {
		totals, err := nvsmi.Query()
		return func(now time.Duration) {
			if r.noNvidiaSMI = err != nil; r.noNvidiaSMI {
				r.WarnOnce(fmt.Sprintf("%v; the GPUs' totals are not sampled", err))
			} else {
				r.sampleGPUs(now, totals, before)
			}
		}
	}
}

func (r *Recorder) sampleGPUs(now time.Duration, totals *nvsmi.Totals, before map[*ledger.Process]int64) {
	all := trace.GPU{Time: now, Used: totals.Used, Total: totals.Total, BAR1Used: totals.BAR1Used, BAR1Total: totals.BAR1Total}
	for p, earlier := range before {
		// nvidia-smi looked at some time in between.
		explained := max(earlier, p.OwnGPUBytes())
		all.Explained += explained
		for _, kind := range []trace.Kind{trace.KindMR, trace.KindGDR} {
			if account := p.Accounts[kind]; account != nil {
				all.BAR1Explained += account.OnGPU(0)
			}
		}
		if own, listed := totals.ByPID[int(p.PID)]; listed {
			r.WriteSample(&trace.Sample{Time: now, Process: p.ID, Readings: []trace.Reading{
				{Metric: trace.MetricGPUMemory, Value: own.Used}, {Metric: trace.MetricUnexplainedGPUMemory, Value: own.Used - explained},
				{Metric: trace.MetricGPULimit, Value: own.Limit}, {Metric: trace.MetricGPUHeadroom, Value: own.Headroom},
			}})
		}
	}
	r.Write(&all)
}

// AskRegionLimits waits for a process that has held regions for a while, and then asks once.
func (r *Recorder) AskRegionLimits() Work {
	if r.askedLimits || !slices.ContainsFunc(r.Ledger.Processes[1:], func(p *ledger.Process) bool {
		return p.Exit == nil && p.Samples[trace.MetricRegions].At(r.Ledger.Now-time.Second).Bytes > 0
	}) {
		return nil
	}
	r.askedLimits = true
	return func() func(time.Duration) {
		limits := rdma.RegionLimits()
		return func(now time.Duration) {
			for name, limit := range limits {
				r.Write(&trace.Sample{Time: now, Device: r.DeviceID([]byte(name)), Readings: []trace.Reading{{Metric: trace.MetricRegionLimit, Value: limit}}})
			}
		}
	}
}

// WriteListing records what RDMA netlink says of the adapters, and of each process in ids, which is by pid.
func (r *Recorder) WriteListing(at time.Duration, l *rdma.Listing, ids map[int]trace.ID) {
	if len(l.Devices) == 0 {
		return
	}
	for name, count := range l.Devices {
		r.WriteSample(&trace.Sample{Time: at, Device: r.DeviceID([]byte(name)), Readings: []trace.Reading{{Metric: trace.MetricRegions, Value: count}}})
	}
	for pid, id := range ids {
		held := l.ByProcess[pid]
		r.WriteSample(&trace.Sample{Time: at, Process: id, Readings: []trace.Reading{
			{Metric: trace.MetricRegions, Value: int64(len(held.Regions))}, {Metric: trace.MetricRegionBytes, Value: held.Bytes()},
			{Metric: trace.MetricQueuePairs, Value: held.QueuePairs}, {Metric: trace.MetricCompletionQueues, Value: held.CompletionQueues},
			{Metric: trace.MetricDomains, Value: held.Domains},
		}})
	}
}

// RegionEvent describes a region that only netlink knows of.
func (r *Recorder) RegionEvent(op trace.Op, at time.Duration, process trace.ID, region rdma.Region) *trace.Event {
	e := &trace.Event{
		Op: op, Kind: trace.KindMR, Time: at, Process: process, Device: r.DeviceID([]byte(region.Device)),
		LKey: region.LKey, RKey: region.RKey, Length: region.Length,
	}
	if region.OnDemand {
		e.Flags = trace.FlagOnDemand
	} else if region.Length == 0 {
		e.Flags = trace.FlagSizeUnknown
	}
	return e
}
