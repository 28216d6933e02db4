package merge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// demand is how fast a finding uses up a limit, as that stood at the end of the growth.
type demand struct {
	limit     trace.Limit
	scope     string // equal for the processes that share the limit
	value     int64
	headroom  int64
	perSecond float64
	isShared  bool // it is the sum of several
}

func (d demand) secondsLeft() float64 { return float64(d.headroom) / d.perSecond }

// demandsOf lists the limits that an observation's growth runs into: those of its kind's row, and any on its number.
func demandsOf(at location, o *rules.Observation) (list []demand) {
	if o.Trend == nil || !o.IsSuspect() {
		return nil
	}
	kind := at.account.Kind
	rate := float64(o.Rate.Bytes)
	if kind.IsHost() {
		rate *= o.Touched
	}
	for _, limit := range kind.Info().Limits {
		list = append(list, demandsOn(limit, rate, at, o)...)
	}
	if o.IsCount() {
		list = append(list, countDemands(o.Unexplained.Uses, at, o)...)
	}
	if each := float64(kind.Info().Descriptors); each > 0 {
		list = append(list, countDemands([]rules.Use{{Limit: trace.LimitOpenFiles, Each: each}}, at, o)...)
	}
	if kind == trace.KindMR {
		limits, heldRate := underRegions(at.account, at.process, o)
		for _, limit := range limits {
			list = append(list, demandsOn(limit, heldRate, at, o)...)
		}
	}
	return list
}

// countDemands is for processes, threads, descriptors and mappings.
func countDemands(uses []rules.Use, at location, o *rules.Observation) (list []demand) {
	for _, use := range uses {
		value, room, isKnown := rules.Room(use.Limit, at.process.Samples, at.node.Samples, o.Trend.To)
		if !isKnown || o.Rate.Count <= 0 {
			continue
		}
		scope := fmt.Sprint("process ", at.entry.ID)
		if use.Limit == trace.LimitPIDs { // a job's processes on one node that have the same limit share it
			scope = fmt.Sprint(at.node.Host, " ", value)
		}
		perSecond := use.Each * o.Rate.Count
		list = append(list, demand{limit: use.Limit, scope: scope, value: value, headroom: room, perSecond: perSecond})
	}
	return list
}

// underRegions says how fast some regions take up the memory that they pin, and gives the limits of that.
func underRegions(a *sites.Account, p *sites.Process, o *rules.Observation) (_ []trace.Limit, bytesPerSecond float64) {
	hostLimits := trace.KindHost.Info().Limits
	rate := float64(o.Rate.Bytes)
	isFreed := o.Rule == rules.FreedWhileRegistered || o.Rule == rules.StaleRegistration
	resident, isKnown := growth.ResidentRise(p.Resident, o.Trend.From, o.Trend.To)
	switch {
	case isFreed && a.OnGPU[0] > 0:
		return []trace.Limit{trace.LimitGPU}, rate
	case isFreed: // the pages are held, and are in nobody's resident size
		return hostLimits, rate
	case isKnown && o.Rule != rules.Duplicate: // more regions in old buffers take no more memory
		return hostLimits, min(rate, float64(resident)/o.Trend.Span().Seconds())
	}
	return nil, 0
}

// demandsOn returns what an observation that takes so many bytes a second asks of a limit, if that is known.
func demandsOn(limit trace.Limit, rate float64, at location, o *rules.Observation) []demand {
	if limit == trace.LimitRegions || limit == trace.LimitAdapter {
		return adapterDemands(limit, at, o)
	}
	d := demand{limit: limit, scope: at.node.Host, perSecond: rate}
	own := fmt.Sprint("process ", at.entry.ID)
	sampled := func(samples ledger.Samples, value, headroom trace.Metric) (isKnown bool) {
		d.value, _ = samples.Near(value, o.Trend.To)
		d.headroom, isKnown = samples.Near(headroom, o.Trend.To)
		return isKnown && d.value > 0
	}
	var isKnown bool
	switch limit {
	case trace.LimitCgroup:
		cgroup := at.process.Cgroup
		d.scope += cgroup.Path
		isKnown = !cgroup.IsMachine && sampled(cgroup.Samples, trace.MetricMemoryLimit, trace.MetricHeadroom)
	case trace.LimitRAM:
		isKnown = sampled(at.node.Samples, trace.MetricMemoryLimit, trace.MetricHeadroom)
	case trace.LimitGPU:
		d.scope = own
		isKnown = sampled(at.process.Samples, trace.MetricGPULimit, trace.MetricGPUHeadroom)
	case trace.LimitBAR1:
		if sampled(at.process.Samples, trace.MetricBAR1Limit, trace.MetricBAR1Headroom) {
			d.scope = own
		} else if gpu := at.node.GPU; gpu != nil { // an older trace has only the sum of all GPUs
			d.value = gpu.BAR1Total
			d.headroom = gpu.BAR1Total - gpu.BAR1Used
		}
		isKnown = d.value > 0
	case trace.LimitMemlock:
		d.scope = own
		d.perSecond += float64(o.ChargedAgain)
		d.value, d.headroom, isKnown = memlockRoom(at.process.Samples, o)
	}
	if isKnown && d.perSecond > 0 {
		return []demand{d}
	}
	return nil
}

func memlockRoom(process ledger.Samples, o *rules.Observation) (limit, headroom int64, applies bool) {
	limit, isKnown := process.Near(trace.MetricMemlockLimit, o.Trend.To)
	pinned, _ := process.Near(trace.MetricPinned, o.Trend.To)
	used := max(pinned, o.Amount().Bytes)
	// What is beyond the limit already does not count against it, as with dma-buf.
	return limit, limit - used, isKnown && limit >= 0 && used <= limit
}

// adapterDemands shares the growth in number out among the adapters.
func adapterDemands(name trace.Limit, at location, o *rules.Observation) (list []demand) {
	node := at.node
	counts := map[trace.ID]int64{}
	for site, share := range o.Shares {
		counts[site.Device] += share.Count
	}
	for _, id := range slices.Sorted(maps.Keys(counts)) {
		device := node.Devices[id]
		limit, isKnown := device.Samples.Latest(at.account.Kind.Info().OnAdapter.Metric)
		if !isKnown || counts[id] <= 0 || o.Rate.Count <= 0 {
			continue
		}
		var listed int64 // only of regions is it known what all processes have
		if name == trace.LimitRegions {
			listed, _ = device.Samples.Near(trace.MetricRegions, o.Trend.To)
		}
		list = append(list, demand{
			limit:     name,
			scope:     node.Host + " " + device.Name,
			value:     limit,
			headroom:  max(limit-max(listed, counts[id]), 0),
			perSecond: o.Rate.Count * float64(counts[id]) / float64(o.Amount().Count),
		})
	}
	return list
}

// demands adds up what a finding's processes ask of each limit, by its name and scope.
type demands map[[2]string]demand

func (ds demands) add(d demand) {
	key := [2]string{string(d.limit), d.scope}
	if known, exists := ds[key]; exists {
		d.perSecond += known.perSecond
		d.headroom = min(d.headroom, known.headroom)
		d.isShared = true
	}
	ds[key] = d
}

// nearest returns the limit that is reached first. Of a sum of rates, only the share overlap is at the same time.
func (ds demands) nearest(overlap float64) (first demand, exists bool) {
	for _, d := range ds {
		if d.isShared {
			d.perSecond *= overlap
		}
		order := cmp.Or(
			cmp.Compare(d.secondsLeft(), first.secondsLeft()),
			cmp.Compare(d.limit, first.limit),
			cmp.Compare(d.scope, first.scope),
		)
		if !exists || order < 0 {
			first = d
			exists = true
		}
	}
	return first, exists
}
