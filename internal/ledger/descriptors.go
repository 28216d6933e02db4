package ledger

import (
	"math"
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// A file descriptor can hold an object alive: one that is HeldByDescriptors, or one that was
// exported as a descriptor. The ledger follows only such descriptors, and their copies.

const noDescriptor = -1

// KindOfDescriptors says whose account a change to the descriptors from first to last concerns,
// or 0 for nobody's.
func (p *Process) KindOfDescriptors(first, last uint64) trace.Kind {
	lowest := first
	if first != last {
		open := p.descriptorsIn(first, last)
		if len(open) == 0 {
			return 0
		}
		lowest = open[0]
	} else if p.earlyCloses[first] > 0 {
		return dmaBufKind // the object is gone, and any account of descriptors will do
	}
	if o := p.descriptors[lowest]; o != nil {
		return o.Kind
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
	old := p.descriptors[fd]
	if old == o {
		return
	}
	if old != nil {
		p.closeEarly(fd, by)
	}
	put(&p.descriptors, fd, o)
	s := o.ensureSharing()
	s.descriptors = append(s.descriptors, fd)
}

// closeEarly is for a number that another thread's close has freed, whose record is yet to come.
// That record is then skipped.
func (p *Process) closeEarly(fd uint64, by *trace.Event) {
	p.closeDescriptor(fd, by)
	put(&p.earlyCloses, fd, p.earlyCloses[fd]+1)
}

func (p *Process) closeDescriptor(fd uint64, by *trace.Event) {
	o := p.descriptors[fd]
	if o == nil {
		return
	}
	delete(p.descriptors, fd)
	s := o.ensureSharing()
	s.descriptors = slices.DeleteFunc(s.descriptors, func(open uint64) bool { return open == fd })
	if o.Kind.Has(trace.HeldByDescriptors) && o.Handle == fd && len(s.descriptors) > 0 {
		o.renumber(slices.Min(s.descriptors))
	}
	o.checkReferences(by)
}

// renumber makes another of its descriptors an object's handle, as the old number can be given out again.
func (o *Object) renumber(fd uint64) {
	if o.account.objects.get(fd) != nil {
		return
	}
	o.unindex()
	o.Handle = fd
	o.links.sharing.descriptor = int32(fd)
	o.index()
}

func (p *Process) closeDescriptors(e *trace.Event) {
	first := e.Handle
	switch {
	case e.Length == 1 && p.earlyCloses[first] > 0:
		p.earlyCloses[first]--
	case e.Length == 1:
		p.closeDescriptor(first, e)
	case e.Length > 1:
		last := first + min(e.Length-1, math.MaxUint64-first)
		for _, fd := range p.descriptorsIn(first, last) {
			p.closeDescriptor(fd, e)
		}
	}
}

// copyDescriptor is as dup2, which first closes the target.
func (p *Process) copyDescriptor(e *trace.Event) {
	from := e.Handle
	to := uint64(e.Descriptor)
	if from == to {
		return
	}
	o := p.descriptors[from]
	p.closeDescriptor(to, e)
	if o != nil && p.descriptors[from] == o {
		p.openDescriptor(to, o, e)
	}
}
