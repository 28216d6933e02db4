package ledger

import (
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// ties are how an object hangs together with others. An allocation's dependents
// are what goes wrong if it is freed: registrations, dma-bufs and imports.
type ties struct {
	backing    *Object
	dependents map[*Object]bool
	// These are the calls that are still in force.
	mappings, exports []trace.Event
	descriptors       int
}

func (o *Object) tied() *ties {
	if o.ties == nil {
		o.ties = &ties{}
	}
	return o.ties
}

func (o *Object) span() span { return spanOf(o.Address, uint64(o.Bytes()), o) }

func (o *Object) dependOn(backing *Object) {
	if backing.tied().dependents == nil {
		backing.ties.dependents = map[*Object]bool{}
	}
	o.tied().backing, backing.ties.dependents[o] = backing, true
}

func (o *Object) isAllocation() bool {
	return o.Kind == trace.KindCUDAIPC || o.Kind.FreedByAddress() && !o.Has(trace.FlagRegistered)
}

func (o *Object) usesAddresses() bool {
	return o.Kind == trace.KindMR && !o.Has(trace.FlagOnDemand) || o.Kind == trace.KindGDR || o.Kind == trace.KindDMABuf || o.Has(trace.FlagRegistered)
}

// tie joins a new object to what it stands on. An object from a checkpoint brings its condition.
func (o *Object) tie(owner *Object) {
	p := o.account.process
	if o.Has(trace.FlagDescriptor) {
		p.openDescriptor(uint64(o.Descriptor), o, &o.Event)
	}
	if o.isAllocation() {
		p.allocate(o.span(), &o.Event)
	}
	if o.Condition == trace.Duplicate {
		o.Condition = trace.Sound // it is found again below
	}
	switch condition := o.Condition; {
	case condition != trace.Sound:
		o.Condition = trace.Sound
		o.enter(condition, o.Other, o.Since)
		if condition == trace.MemoryFreed && o.usesAddresses() {
			p.orphans.add(o.span(), true)
		}
	case owner != nil:
		o.dependOn(owner)
	case o.usesAddresses():
		o.findBacking()
		o.countCopy()
	}
	if o.Has(trace.FlagOnGPU) {
		o.account.cover(o, 1)
	}
}

// findBacking takes the allocation that it overlaps most. A range that was
// rounded to pages touches its neighbours, and their frees do no harm.
func (o *Object) findBacking() {
	p := o.account.process
	// The address of a dma-buf registration is only what the adapter will be told.
	if buffer := p.descriptors[uint64(o.Descriptor)]; o.Has(trace.FlagDMABuf) && buffer != nil && buffer.Kind == trace.KindDMABuf && !o.Has(trace.FlagOnGPU) {
		o.Address = buffer.Address + o.Offset
	}
	var best span
	for _, candidate := range p.allocations.overlapping(o.span()) {
		if candidate.overlap(o.span()) > best.overlap(o.span()) {
			best = candidate
		}
	}
	if best.object == nil {
		p.host.register(o)
		return
	}
	o.dependOn(best.object)
	if o.Kind != trace.KindDMABuf && best.object.Kind != trace.KindCUDAPinned && !best.object.Has(trace.FlagHost) {
		o.Flags |= trace.FlagOnGPU
	}
}

// allocate gives addresses to an object.
func (p *Process) allocate(s span, by *trace.Event) {
	for _, old := range p.allocations.overlapping(s) {
		p.allocations.remove(old) // its release has not returned yet, or was lost
	}
	if s.end > s.start {
		p.allocations.add(s, false)
	}
	p.reuse(s, by)
}

// reuse marks what still stands on the last owner of some addresses.
func (p *Process) reuse(s span, by *trace.Event) {
	for _, orphan := range p.orphans.overlapping(s) {
		o := orphan.object
		if by.Kind == trace.KindHost && o.Has(trace.FlagOnGPU) {
			continue // the driver's own doing
		}
		if o.Kind != trace.KindDMABuf && o.Since <= by.Time && orphan.overlap(s) >= min(orphan.end-orphan.start, s.end-s.start)/2 {
			p.orphans.remove(orphan)
			o.enter(trace.AddressReused, o.Other, by.Time)
		}
	}
}

// free takes addresses away from an object.
func (p *Process) free(s span, by *trace.Event) {
	if slices.Contains(p.allocations.overlapping(s), s) {
		p.allocations.remove(s)
	}
	for _, o := range s.object.dependents() {
		if o.usesAddresses() && o.span().overlap(s) > 0 {
			o.loseBacking(by.Stack, by)
			p.orphans.add(o.span(), true)
		}
	}
}

func (o *Object) dependents() (list []*Object) {
	if o.ties != nil {
		for dependent := range o.ties.dependents {
			list = append(list, dependent)
		}
		slices.SortFunc(list, oldestFirst)
	}
	return list
}

func (o *Object) loseBacking(other trace.ID, by *trace.Event) {
	delete(o.ties.backing.ties.dependents, o)
	o.ties.backing = nil
	o.uncountCopy()
	o.enter(trace.MemoryFreed, other, by.Time)
}

// abandonImports is for an owner that lets go, or ends.
func (o *Object) abandonImports(by *trace.Event) {
	for _, dependent := range o.dependents() {
		if dependent.Has(trace.FlagImported) {
			dependent.loseBacking(o.Stack, by)
		}
	}
	if o.ties == nil {
		return
	}
	l := o.account.process.ledger
	for _, export := range o.ties.exports {
		if l.exports[export.Token] == o {
			l.endExport(o, export.Token, by.Time)
		}
	}
}

// untie is for an object that goes.
func (o *Object) untie(by *trace.Event) {
	p := o.account.process
	if o.isAllocation() {
		p.free(o.span(), by)
	}
	if o.Has(trace.FlagOnGPU) {
		o.account.cover(o, -1)
	}
	if o.Condition == trace.MemoryFreed && o.usesAddresses() {
		p.orphans.remove(o.span())
	}
	p.host.registered.remove(o)
	o.uncountCopy()
	o.recover(by.Time)
	if o.ties == nil {
		return
	}
	for _, mapping := range o.ties.mappings {
		p.free(spanOf(mapping.Address, mapping.Length, o), by)
	}
	o.abandonImports(by)
	if o.ties.backing != nil {
		delete(o.ties.backing.ties.dependents, o)
	}
	for fd, holder := range p.descriptors {
		if o.ties.descriptors == 0 {
			break
		} else if holder == o {
			delete(p.descriptors, fd)
			o.ties.descriptors--
		}
	}
}

func (a *Account) cover(o *Object, by int) {
	if a.onGPU == nil {
		a.onGPU = map[trace.ID]*coverage{}
	}
	for _, device := range slices.Compact([]trace.ID{0, o.Device}) {
		if a.onGPU[device] == nil {
			a.onGPU[device] = newCoverage()
		}
		a.onGPU[device].change(o.span(), by)
		i := slices.IndexFunc(a.GPUPeaks, func(peak trace.GPUPeak) bool { return peak.Device == device })
		if i < 0 {
			i, a.GPUPeaks = len(a.GPUPeaks), append(a.GPUPeaks, trace.GPUPeak{Device: device})
		}
		a.GPUPeaks[i].Bytes = max(a.GPUPeaks[i].Bytes, a.onGPU[device].bytes)
	}
}

// OnGPU is the GPU memory that is registered with an adapter, or with any for 0. Each byte counts once.
func (a *Account) OnGPU(device trace.ID) int64 {
	if c := a.onGPU[device]; c != nil {
		return c.bytes
	}
	return 0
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
