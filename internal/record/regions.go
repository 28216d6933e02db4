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

// ListableRegions returns a process's in the ledger, but for those on devices that netlink does not know.
func (r *Recorder) ListableRegions(p *Process, listing *rdma.Listing) (regions []*ledger.Object) {
	account := r.Ledger.Processes[p.ID].Accounts[trace.KindMR]
	if account == nil || len(listing.Devices) == 0 {
		return nil
	}
	for region := range account.Objects() {
		if _, isListed := listing.Devices[r.Ledger.Devices[region.Device].Name]; isListed {
			regions = append(regions, region)
		}
	}
	return regions
}

// WriteUnexplained records what a process has beyond the ledger: some regions of a listing that began at a time, and
// the rest of the bytes that it had pinned by then.
func (r *Recorder) WriteUnexplained(
	began time.Duration, p *Process, listing *rdma.Listing, regions trace.Amount, pinned int64,
) {
	var readings []trace.Reading
	// A call during the listing is in the ledger and may not be in VmPin.
	if p.LastRegionCall < began {
		explained := pinnedBytes(r.ListableRegions(p, listing), int64(r.Ledger.Header.PageSize))
		readings = append(readings, trace.Reading{Metric: trace.MetricUnexplainedPinned, Value: pinned - explained})
	}
	if len(listing.Devices) > 0 {
		readings = append(readings,
			trace.Reading{Metric: trace.MetricUnexplainedRegions, Value: regions.Count},
			trace.Reading{Metric: trace.MetricUnexplainedBytes, Value: regions.Bytes})
	}
	r.WriteSample(&trace.Sample{Time: began, Process: p.ID, Readings: readings})
}

// pinnedBytes counts as the kernel does: whole pages, once for each region.
func pinnedBytes(regions []*ledger.Object, pageSize int64) (total int64) {
	for _, region := range regions {
		if region.Bytes() <= 0 || region.Has(trace.FlagDMABuf) {
			continue
		}
		intoFirstPage := int64(region.Address % uint64(pageSize))
		pages := (intoFirstPage + region.Bytes() + pageSize - 1) / pageSize
		total += pages * pageSize
	}
	return total
}
