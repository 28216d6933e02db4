package analyzer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// demand is how fast a finding in one process uses up a limit.
type demand struct {
	limit           string
	scope           string // equal for the processes that share it
	value, headroom int64
	perSecond       float64
}

// demands lists the limits that some growth runs into, as they stood at its end.
func (h *holding) demands(o *observation) (list []demand) {
	if o.trend == nil || o.verdict == Benign {
		return nil
	}
	at, rate, own := o.trend.to, float64(o.bytesPerSecond), fmt.Sprint("process ", h.reported.ID)
	add := func(name, scope string, samples ledger.Samples, limit, headroom trace.Metric, perSecond float64) {
		value, _ := samples.Near(limit, at)
		if left, known := samples.Near(headroom, at); known && value > 0 && perSecond > 0 {
			list = append(list, demand{name, scope, value, left, perSecond})
		}
	}
	inHostMemory := func(perSecond float64) {
		group := h.trace.CgroupOf(h.process)
		if group != 0 {
			add("cgroup", h.reported.Host+h.trace.Cgroups[group].Path, h.trace.CgroupSamples(group), trace.MetricMemoryLimit, trace.MetricHeadroom, perSecond)
		}
		add("ram", h.reported.Host, h.trace.MachineSamples(), trace.MetricMemoryLimit, trace.MetricHeadroom, perSecond)
	}
	onGPU := func() { add("gpu", own, h.process.Samples, trace.MetricGPULimit, trace.MetricGPUHeadroom, rate) }

	switch h.Kind {
	case trace.KindHost, trace.KindHeap:
		inHostMemory(rate * o.touched)
	case trace.KindCUDAPinned, trace.KindCUDAManaged:
		inHostMemory(rate)
	case trace.KindCUDADevice, trace.KindCUDAVMM, trace.KindCUDAIPC, trace.KindDMABuf:
		onGPU()
	case trace.KindGDR:
		if g := h.trace.GPU; g != nil && g.BAR1Total > 0 && rate > 0 {
			list = append(list, demand{"bar1", h.reported.Host, g.BAR1Total, g.BAR1Total - g.BAR1Used, rate})
		}
	case trace.KindMR:
		list = append(list, h.adapterDemands(o, own)...)
		rise, known := h.residentRise(o.trend.from, at)
		switch isFreed := o.rule == "freed-while-registered" || o.rule == "stale-registration"; {
		case h.OnGPU(0) > 0 && isFreed:
			onGPU()
		case isFreed: // the pages are held, and are in nobody's resident size
			inHostMemory(rate)
		case known && o.rule != "duplicate": // more regions in old buffers take no more memory
			inHostMemory(min(rate, float64(rise.net)/o.trend.span().Seconds()))
		}
	}
	return list
}

func (h *holding) adapterDemands(o *observation, own string) (list []demand) {
	at, held := o.trend.to, o.amount()
	if limit, known := h.process.Samples.Near(trace.MetricMemlockLimit, at); known && limit >= 0 && o.bytesPerSecond > 0 {
		pinned, _ := h.process.Samples.Near(trace.MetricPinned, at)
		// What is beyond the limit already does not count against it, as with dma-buf.
		if used := max(pinned, held.Bytes); used <= limit {
			list = append(list, demand{"memlock", own, limit, limit - used, float64(o.bytesPerSecond)})
		}
	}
	counts := map[trace.ID]int64{}
	for site, share := range o.shares {
		counts[site.Device] += share.Count
	}
	for _, device := range slices.Sorted(maps.Keys(counts)) {
		count, samples := counts[device], h.trace.DeviceSamples(device)
		if limit, known := samples.Latest(trace.MetricRegionLimit); known && count > 0 && o.countPerSecond > 0 {
			used, _ := samples.Near(trace.MetricRegions, at)
			list = append(list, demand{
				"regions", h.reported.Host + " " + h.trace.Devices[device].Name, limit, max(limit-max(used, count), 0),
				o.countPerSecond * float64(count) / float64(held.Count),
			})
		}
	}
	return list
}

// demands adds up what a finding's processes ask of each limit.
type demands map[[2]string]sumOfDemands

type sumOfDemands struct {
	demand
	isShared bool
}

func (ds demands) add(one demand) {
	d, key := sumOfDemands{demand: one}, [2]string{one.limit, one.scope}
	if known, exists := ds[key]; exists {
		d.perSecond, d.headroom, d.isShared = d.perSecond+known.perSecond, min(d.headroom, known.headroom), true
	}
	ds[key] = d
}

func (d demand) secondsLeft() float64 { return float64(d.headroom) / d.perSecond }

func (ds demands) nearest(overlap float64) (first demand, exists bool) {
	for _, d := range ds {
		if d.isShared {
			d.perSecond *= overlap
		}
		if !exists || cmp.Or(cmp.Compare(d.secondsLeft(), first.secondsLeft()), cmp.Compare(d.limit, first.limit), cmp.Compare(d.scope, first.scope)) < 0 {
			first, exists = d.demand, true
		}
	}
	return first, exists
}
