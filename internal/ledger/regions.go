package ledger

import (
	"cmp"
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// RDMA regions are the one kind that the kernel lists, each by its key. So a region can be
// known without its handle or its stack, and can be released by another process.

const regionKind = trace.KindMR

// Key is how the kernel knows a region.
type Key struct {
	Device trace.ID
	LKey   uint32
}

// Key returns the object's key, which means something only for a region.
func (o *Object) Key() Key { return Key{o.Device, o.LKey} }

func keyOf(e *trace.Event) Key { return Key{e.Device, e.LKey} }

func (k Key) number() uint64 { return uint64(k.Device)<<32 | uint64(k.LKey) }

func (o *Object) isRegion() bool { return o.Kind == regionKind }

// findForeignRegion finds the region that a release ends, if its handle was imported or
// inherited through fork. The handle of an import is then used up.
func (a *Account) findForeignRegion(e *trace.Event) *Object {
	if a.Kind != regionKind {
		return nil
	}
	if a.views[e.Handle] != nil {
		delete(a.views, e.Handle)
		return a.process.ledger.findRegion(keyOf(e))
	}
	return a.process.findInheritedRegion(e)
}

// findInheritedRegion looks in the ancestors, as far back as an exec.
func (p *Process) findInheritedRegion(e *trace.Event) *Object {
	for child := p; child.Parent != 0; {
		parent := p.ledger.Processes[child.Parent]
		if parent.PID == child.PID {
			return nil
		}
		if a := parent.Accounts[regionKind]; a != nil {
			o := a.find(e)
			existedAtFork := o != nil && (o.Time <= child.Time || o.isAdopted)
			if existedAtFork && o.Key() == keyOf(e) {
				return o
			}
		}
		child = parent
	}
	return nil
}

// findRegion finds a region in any process. Only imports need that, so the first makes the index.
func (l *Ledger) findRegion(key Key) *Object {
	if l.regions == nil {
		l.indexAllRegions()
	}
	return l.regions[key]
}

func (l *Ledger) indexAllRegions() {
	var all []*Object
	for _, p := range l.Processes[1:] {
		if a := p.Accounts[regionKind]; a != nil {
			all = slices.AppendSeq(all, a.Objects())
		}
	}
	// The newest stays, as the keys of a process that has ended are given out again.
	slices.SortFunc(all, oldestFirst)
	l.regions = map[Key]*Object{}
	for _, o := range all {
		l.indexRegion(o)
	}
}

func (l *Ledger) indexRegion(o *Object) {
	if l.regions != nil && o.isRegion() {
		l.regions[o.Key()] = o
	}
}

func (l *Ledger) unindexRegion(o *Object) {
	if l.regions != nil && l.regions[o.Key()] == o {
		delete(l.regions, o.Key())
	}
}

// maxSizes is the length of an account's Sizes at most.
const maxSizes = 32

// countSize adds a region that has no stack to the count of its size with 1, and takes it out with -1.
func (a *Account) countSize(o *Object, sign int64) {
	if o.Stack != 0 || !o.isRegion() {
		return
	}
	i := slices.IndexFunc(a.Sizes, func(size trace.SizeCount) bool { return size.Bytes == o.Bytes() })
	if i < 0 {
		if sign < 0 {
			return
		}
		i = a.addSize(o.Bytes())
	}
	size := &a.Sizes[i]
	size.Live = max(size.Live+sign, 0)
	size.Peak = max(size.Peak, size.Live)
}

// addSize returns the index of a new size. In a full list it takes the place of the rarest.
func (a *Account) addSize(bytes int64) int {
	if len(a.Sizes) == maxSizes {
		slices.SortStableFunc(a.Sizes, func(a, b trace.SizeCount) int { return cmp.Compare(b.Peak, a.Peak) })
		a.Sizes = a.Sizes[:maxSizes-1]
	}
	a.Sizes = append(a.Sizes, trace.SizeCount{Bytes: bytes})
	return len(a.Sizes) - 1
}
