package record

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/rdma"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// adapterLimitsTask waits for a process that has used an adapter for a while, and then asks the adapters
// once how many objects they allow.
func adapterLimitsTask(r *Recorder) *Task {
	usesAdapter := func(p *ledger.Process) bool {
		had := func(metric trace.Metric) bool { return p.Samples[metric].At(r.Ledger.Now-time.Second).Bytes > 0 }
		return p.Exit == nil && (had(trace.MetricRegions) || had(trace.MetricDomains))
	}
	hasAsked := false
	prepare := func() Work {
		if hasAsked || !slices.ContainsFunc(r.Ledger.Processes[1:], usesAdapter) {
			return nil
		}
		hasAsked = true
		return func() Apply {
			limits := rdma.DeviceLimits()
			return func() { r.writeAdapterLimits(limits) }
		}
	}
	return &Task{Interval: time.Second, Prepare: prepare}
}

func (r *Recorder) writeAdapterLimits(byDevice map[string]rdma.Limits) {
	now := r.Now()
	for device, limits := range byDevice {
		for _, kind := range trace.Kinds() {
			wanted := kind.Info().OnAdapter
			if limit, isKnown := limits[wanted.Attribute]; isKnown {
				r.Write(r.deviceSample(now, device, trace.Reading{Metric: wanted.Metric, Value: limit}))
			}
		}
	}
}

func (r *Recorder) deviceSample(at time.Duration, device string, reading trace.Reading) *trace.Sample {
	return &trace.Sample{Time: at, Device: r.DeviceID([]byte(device)), Readings: []trace.Reading{reading}}
}

// WriteListing records the counts that RDMA netlink gives for the adapters, and for each of the processes.
func (r *Recorder) WriteListing(at time.Duration, listing *rdma.Listing, processes []*Process) {
	if len(listing.Devices) == 0 {
		return
	}
	for device, count := range listing.Devices {
		r.WriteSample(r.deviceSample(at, device, trace.Reading{Metric: trace.MetricRegions, Value: count}))
	}
	for _, p := range processes {
		held := listing.ByProcess[p.PID]
		r.WriteSample(&trace.Sample{Time: at, Process: p.ID, Readings: []trace.Reading{
			{Metric: trace.MetricRegions, Value: int64(len(held.Regions))},
			{Metric: trace.MetricRegionBytes, Value: held.Bytes()},
			{Metric: trace.MetricQueuePairs, Value: held.QueuePairs},
			{Metric: trace.MetricCompletionQueues, Value: held.CompletionQueues},
			{Metric: trace.MetricDomains, Value: held.Domains},
		}})
	}
}

// RegionEvent describes a region that only netlink knows of. It does not write the event.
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
