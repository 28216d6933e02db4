package ledger

import (
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// VMM memory lives while it has a handle reference, a mapping or an exported
// descriptor. An IPC mapping lives until it is closed as often as it was
// opened, and a dma-buf until its last descriptor is closed.

// settle ends an object that nothing holds, and marks one that only seems to be gone.
func (o *Object) settle(by *trace.Event) {
	t := o.shared()
	switch hasHandle := t.references >= 0 && o.Kind != trace.KindDMABuf; {
	case !hasHandle && len(t.mappings) == 0 && len(t.descriptors) == 0:
		o.account.Released++
		o.remove(by)
	case o.Kind != trace.KindCUDAVMM:
	case o.Has(trace.FlagLetGo) && len(t.mappings) == 0 && o.Condition == trace.Sound:
		o.enter(trace.HiddenReference, o.holder(), by.Time)
	case len(t.mappings) > 0 && o.Condition == trace.HiddenReference:
		holder := o.ties.other
		o.recover(by.Time)
		o.ties.other = holder
	}
}

// holder is the stack that took the reference that is left.
func (o *Object) holder() trace.ID {
	if s := o.ties.sharing; s.references < 0 && len(s.exports) > 0 {
		return s.exports[len(s.exports)-1].Stack
	}
	return o.ties.other
}

func (o *Object) dropReference(by *trace.Event) {
	o.shared().references = max(o.shared().references-1, -1)
	o.Flags |= trace.FlagLetGo
	o.settle(by)
}

func (p *Process) allocationAt(address uint64) *Object {
	_, o, _ := p.allocations.last(spanOf(address, 1))
	return o
}

func (a *Account) retain(e *trace.Event) {
	o := a.objects.get(e.Handle)
	if o == nil {
		// An older allocation, whose matching release is then no sign that memory went.
		a.process.unknownRetains++
		return
	}
	if o.shared().references++; o.Condition == trace.Sound {
		o.ties.other = e.Stack
	}
}

func (a *Account) mapObject(e *trace.Event) {
	if o := a.objects.get(e.Handle); o != nil {
		o.shared().mappings = append(o.shared().mappings, *e)
		a.process.allocate(spanOf(e.Address, e.Length), o, e)
		o.settle(e)
	}
}

func (a *Account) unmap(e *trace.Event) {
	for mapped, o := range a.process.allocations.overlapping(spanOf(e.Address, e.Length)) {
		if o.Kind != trace.KindCUDAVMM {
			continue
		}
		s := o.shared()
		before := len(s.mappings)
		s.mappings = slices.DeleteFunc(s.mappings, func(m trace.Event) bool { return m.Address == mapped.start && m.Time <= e.Time-e.Duration })
		if len(s.mappings) < before {
			a.process.free(mapped, o, e)
			o.settle(e)
		}
	}
}

func (a *Account) export(e *trace.Event) {
	o := a.objects.get(e.Handle)
	if e.Kind == trace.KindCUDAIPC {
		o = a.process.allocationAt(e.Address)
	}
	if o == nil {
		return
	}
	if exports := a.process.ledger.exports; e.Token != 0 && exports[e.Token] != o {
		// In case a driver makes a new handle for every export of one buffer.
		const mostRemembered = 64
		t := o.shared()
		if len(t.exports) == mostRemembered {
			delete(exports, t.exports[0].Token)
			t.exports = slices.Delete(t.exports, 0, 1)
		}
		exports[e.Token], t.exports = o, append(t.exports, *e)
	}
	if e.Has(trace.FlagDescriptor) {
		a.process.openDescriptor(uint64(e.Descriptor), o, e)
	}
}

// KindOfDescriptors says whose account a change to a range of descriptors concerns, or 0 for nobody's.
func (p *Process) KindOfDescriptors(first, last uint64) trace.Kind {
	if first == last {
		if p.closesAhead[first] > 0 {
			return trace.KindDMABuf
		} else if o := p.descriptors[first]; o != nil {
			return o.Kind
		}
		return 0
	}
	if open := p.descriptorsIn(first, last); len(open) > 0 {
		return p.descriptors[open[0]].Kind
	}
	return 0
}

// descriptorsIn returns the lowest first.
func (p *Process) descriptorsIn(first, last uint64) (open []uint64) {
	for fd := range p.descriptors {
		if first <= fd && fd <= last {
			open = append(open, fd)
		}
	}
	slices.Sort(open)
	return open
}

func (p *Process) openDescriptor(fd uint64, o *Object, by *trace.Event) {
	if old := p.descriptors[fd]; old == o {
		return
	} else if old != nil {
		p.closeAhead(fd, by)
	}
	put(&p.descriptors, fd, o)
	o.shared().descriptors = append(o.shared().descriptors, fd)
}

// closeAhead is for a number that another thread's close has freed, whose record is yet to come.
func (p *Process) closeAhead(fd uint64, by *trace.Event) {
	p.closeDescriptor(fd, by)
	put(&p.closesAhead, fd, p.closesAhead[fd]+1)
}

func (p *Process) closeDescriptor(fd uint64, by *trace.Event) {
	o := p.descriptors[fd]
	if o == nil {
		return
	}
	delete(p.descriptors, fd)
	s := o.shared()
	s.descriptors = slices.DeleteFunc(s.descriptors, func(open uint64) bool { return open == fd })
	// A dma-buf goes by the number of a descriptor, which can now be given out again.
	if o.Kind == trace.KindDMABuf && o.Handle == fd && len(s.descriptors) > 0 {
		if other := slices.Min(s.descriptors); o.account.objects.get(other) == nil {
			o.unlist()
			o.Handle, s.descriptor = other, int32(other)
			o.list()
		}
	}
	o.settle(by)
}

func (p *Process) closeDescriptors(e *trace.Event) {
	switch {
	case e.Length == 1 && p.closesAhead[e.Handle] > 0:
		p.closesAhead[e.Handle]--
	case e.Length == 1:
		p.closeDescriptor(e.Handle, e)
	case e.Length > 1:
		for _, fd := range p.descriptorsIn(e.Handle, e.Handle+min(e.Length-1, ^e.Handle)) {
			p.closeDescriptor(fd, e)
		}
	}
}

func (p *Process) copyDescriptor(e *trace.Event) {
	o := p.descriptors[e.Handle]
	if to := uint64(e.Descriptor); to != e.Handle {
		if p.closeDescriptor(to, e); o != nil && p.descriptors[e.Handle] == o {
			p.openDescriptor(to, o, e)
		}
	}
}
