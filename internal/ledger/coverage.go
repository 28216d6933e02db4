package ledger

import (
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// coverage counts the bytes that any of some spans covers.
type coverage struct {
	depths tree[int32] // the number of spans, from each address at which it changes
	bytes  int64
}

func (c *coverage) depthAt(at uint64) int32 {
	_, depth, _ := c.depths.floor(at)
	return depth
}

// change adds a span with 1, and takes it out with -1.
func (c *coverage) change(s span, by int32) {
	if s.size() == 0 {
		return
	}
	c.depths.set(s.end, c.depthAt(s.end))
	c.depths.set(s.start, c.depthAt(s.start))
	end := s.end
	c.depths.descend(end-1, func(at uint64, depth int32) bool {
		if depth == 0 || depth+by == 0 {
			c.bytes += int64(by) * int64(end-at)
		}
		c.depths.set(at, depth+by)
		end = at
		return at > s.start
	})
	for _, at := range [...]uint64{s.start, s.end} {
		if depth := c.depthAt(at); at == 0 && depth == 0 || at > 0 && depth == c.depthAt(at-1) {
			c.depths.remove(at)
		}
	}
}

func (a *Account) coverageOf(device trace.ID) *coverage {
	if a.onGPU[device] == nil {
		put(&a.onGPU, device, &coverage{})
	}
	return a.onGPU[device]
}

func (a *Account) cover(o *Object, by int32) {
	// While there is one adapter, its coverage is that of all.
	if all := a.onGPU[0]; all == nil {
		put(&a.onGPU, o.Device, a.coverageOf(0))
	} else if all != a.onGPU[o.Device] || o.Device == 0 {
		for device, c := range a.onGPU {
			if device != 0 && c == all {
				a.onGPU[device] = &coverage{c.depths.clone(), c.bytes}
			}
		}
	}
	for _, device := range slices.Compact([]trace.ID{0, o.Device}) {
		c := a.coverageOf(device)
		if device == 0 || c != a.onGPU[0] {
			c.change(o.span(), by)
		}
		i := slices.IndexFunc(a.GPUPeaks, func(peak trace.GPUPeak) bool { return peak.Device == device })
		if i < 0 {
			i, a.GPUPeaks = len(a.GPUPeaks), append(a.GPUPeaks, trace.GPUPeak{Device: device})
		}
		a.GPUPeaks[i].Bytes = max(a.GPUPeaks[i].Bytes, c.bytes)
	}
}

// OnGPU is the GPU memory that is registered with an adapter, or with any for 0. Each byte counts once.
func (a *Account) OnGPU(device trace.ID) int64 {
	if c := a.onGPU[device]; c != nil {
		return c.bytes
	}
	return 0
}

// writeCoverage is for a Brief, in which one view of GPU memory stands for all of an adapter's registrations.
func (a *Account) writeCoverage(write func(trace.Record)) {
	for _, device := range slices.Sorted(maps.Keys(a.onGPU)) {
		write(&trace.Event{Op: trace.OpImport, Flags: trace.FlagOnGPU, Process: a.Process, Kind: a.Kind, Device: device, Length: uint64(a.OnGPU(device))})
	}
}

// OwnGPUBytes is the GPU memory that the process itself has allocated.
func (p *Process) OwnGPUBytes() (total int64) {
	if device := p.Accounts[trace.KindCUDADevice]; device != nil {
		total = device.Live.Bytes
	}
	if vmm := p.Accounts[trace.KindCUDAVMM]; vmm != nil {
		for object := range vmm.Objects() {
			if !object.Has(trace.FlagHost | trace.FlagImported) {
				total += object.Bytes()
			}
		}
	}
	return total
}
