package ledger

import (
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// allAdapters stands for a device in what is counted over all of them.
const allAdapters trace.ID = 0

// OnGPU is the GPU memory that is registered with an adapter, or with any for 0. Each byte counts once.
func (a *Account) OnGPU(device trace.ID) int64 {
	if c := a.onGPU[device]; c != nil {
		return c.bytes
	}
	return 0
}

// OwnGPUBytes is the GPU memory that the process itself has allocated.
func (p *Process) OwnGPUBytes() (total int64) {
	for a := range p.accounts {
		kind := a.Kind.Info()
		if kind.Overlaps == trace.OwnMemory && slices.Contains(kind.Limits, trace.LimitGPU) {
			total += a.ownGPUBytes()
		}
	}
	return total
}

// ownGPUBytes is for a kind that allocates GPU memory.
func (a *Account) ownGPUBytes() (total int64) {
	if !a.Kind.Has(trace.SharedByHandle | trace.MappedSeparately) {
		return a.Live.Bytes
	}
	// Some of these are another process's, or are on the host.
	for o := range a.Objects() {
		if !o.Has(trace.FlagHost | trace.FlagImported) {
			total += o.Bytes()
		}
	}
	return total
}

// cover adds a registration of GPU memory with 1, and takes it out with -1.
func (a *Account) cover(o *Object, sign int32) {
	a.shareOrSplitCoverage(o.Device)
	all := a.coverageOf(allAdapters)
	all.change(o.span(), sign)
	a.raiseGPUPeak(allAdapters, all.bytes)
	if o.Device == allAdapters {
		return
	}
	own := a.coverageOf(o.Device)
	if own != all {
		own.change(o.span(), sign)
	}
	a.raiseGPUPeak(o.Device, own.bytes)
}

// shareOrSplitCoverage runs before a change on an adapter. While there is only one, its
// coverage is that of all. When another comes, the first gets a copy.
func (a *Account) shareOrSplitCoverage(changing trace.ID) {
	all := a.onGPU[allAdapters]
	if all == nil {
		put(&a.onGPU, changing, a.coverageOf(allAdapters))
		return
	}
	isOnlyAdapter := changing != allAdapters && a.onGPU[changing] == all
	if isOnlyAdapter {
		return
	}
	for device, c := range a.onGPU {
		if device != allAdapters && c == all {
			a.onGPU[device] = &coverage{depths: c.depths.clone(), bytes: c.bytes}
		}
	}
}

func (a *Account) coverageOf(device trace.ID) *coverage {
	c := a.onGPU[device]
	if c == nil {
		c = &coverage{}
		put(&a.onGPU, device, c)
	}
	return c
}

func (a *Account) raiseGPUPeak(device trace.ID, bytes int64) {
	i := slices.IndexFunc(a.GPUPeaks, func(peak trace.GPUPeak) bool { return peak.Device == device })
	if i < 0 {
		i = len(a.GPUPeaks)
		a.GPUPeaks = append(a.GPUPeaks, trace.GPUPeak{Device: device})
	}
	a.GPUPeaks[i].Bytes = max(a.GPUPeaks[i].Bytes, bytes)
}

// writeCoverage is for a Brief, in which one view of GPU memory stands for all of an adapter's registrations.
func (a *Account) writeCoverage(write func(trace.Record)) {
	for _, device := range slices.Sorted(maps.Keys(a.onGPU)) {
		write(&trace.Event{
			Op:      trace.OpImport,
			Flags:   trace.FlagOnGPU,
			Process: a.Process,
			Kind:    a.Kind,
			Device:  device,
			Length:  uint64(a.OnGPU(device)),
		})
	}
}

// restoreCoverage takes an event of writeCoverage.
func (a *Account) restoreCoverage(e *trace.Event) { a.coverageOf(e.Device).bytes = e.Bytes() }

// coverage counts the bytes that any of some spans covers.
type coverage struct {
	depths tree[int32] // the number of spans, from each address at which it changes
	bytes  int64
}

func (c *coverage) depthAt(address uint64) int32 {
	_, depth, _ := c.depths.floor(address)
	return depth
}

// change adds a span with 1, and takes it out with -1.
func (c *coverage) change(s span, sign int32) {
	if s.size() == 0 {
		return
	}
	// With a step at each of its ends, the span is made of whole steps.
	c.depths.set(s.end, c.depthAt(s.end))
	c.depths.set(s.start, c.depthAt(s.start))
	stepEnd := s.end
	c.depths.descend(s.end-1, func(stepStart uint64, depth int32) bool {
		if depth == 0 || depth+sign == 0 {
			c.bytes += int64(sign) * int64(stepEnd-stepStart)
		}
		c.depths.set(stepStart, depth+sign)
		stepEnd = stepStart
		return stepStart > s.start
	})
	c.dropStepIfLevel(s.start)
	c.dropStepIfLevel(s.end)
}

func (c *coverage) dropStepIfLevel(address uint64) {
	depth := c.depthAt(address)
	var before int32
	if address > 0 {
		before = c.depthAt(address - 1)
	}
	if depth == before {
		c.depths.remove(address)
	}
}
