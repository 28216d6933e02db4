package ledger

import (
	"math/bits"
	"slices"
)

// overlaps finds objects by their addresses, which can overlap. An object is
// in at most one, and its span must not change meanwhile. The zero value is empty.
type overlaps struct {
	// Many objects are gone before anything is looked for, so they wait in a list until then.
	waiting []*Object
	// Objects of a size are kept together, so that a huge one does not widen the search for all.
	classes []sizeClass
}

type sizeClass struct {
	byStart tree[*Object]
	longest uint64
	bunches map[uint64]*bunch // by start
}

// bunch is the objects that start where one in the tree does.
type bunch struct {
	objects []*Object
	end     uint64 // none goes beyond it
}

// An object's slot says where it is. In the waiting list that is its index plus one.
const (
	noSlot         = 0
	treeSlot       = -1
	firstBunchSlot = -2 // and down from there
)

func (ov *overlaps) classOf(s span) *sizeClass {
	i := bits.Len64(s.size()) / 4
	for len(ov.classes) <= i {
		ov.classes = append(ov.classes, sizeClass{})
	}
	return &ov.classes[i]
}

func (ov *overlaps) add(o *Object) {
	ov.waiting = append(ov.waiting, o)
	o.slot = int32(len(ov.waiting))
}

func (ov *overlaps) remove(o *Object) {
	if o.slot > 0 {
		takeOut(&ov.waiting, o.slot-1).slot = o.slot
	} else if o.slot < 0 {
		ov.classOf(o.span()).remove(o)
	}
	o.slot = noSlot
}

// takeOut removes an object from a list, and returns the one that has taken its place.
func takeOut(list *[]*Object, i int32) *Object {
	objects, last := *list, len(*list)-1
	moved := objects[last]
	objects[i] = moved
	objects[last], *list = nil, objects[:last]
	return moved
}

func (c *sizeClass) add(o *Object) {
	s := o.span()
	if c.longest = max(c.longest, s.size()); c.byStart.get(s.start) == nil {
		c.byStart.set(s.start, o)
		o.slot = treeSlot
		return
	}
	b := c.bunches[s.start]
	if b == nil {
		b = &bunch{}
		put(&c.bunches, s.start, b)
	}
	o.slot = firstBunchSlot - int32(len(b.objects))
	b.objects, b.end = append(b.objects, o), max(b.end, s.end)
}

func (c *sizeClass) remove(o *Object) {
	b := c.bunches[o.Address]
	switch {
	case b == nil:
		c.byStart.remove(o.Address)
		return
	case o.slot == treeSlot:
		next := takeOut(&b.objects, int32(len(b.objects)-1))
		c.byStart.set(o.Address, next)
		next.slot = treeSlot
	default:
		takeOut(&b.objects, firstBunchSlot-o.slot).slot = o.slot
	}
	if len(b.objects) == 0 {
		delete(c.bunches, o.Address)
	}
}

// fewWaiting are quicker to look through than to index, as they may soon be gone.
const fewWaiting = 32

func (ov *overlaps) indexWaiting() {
	for _, o := range ov.waiting {
		ov.classOf(o.span()).add(o)
	}
	if clear(ov.waiting); cap(ov.waiting) > 4*fewWaiting {
		ov.waiting = nil
	}
	ov.waiting = ov.waiting[:0]
}

// overlapping returns the oldest first.
func (ov *overlaps) overlapping(with span) (found []*Object) {
	if with.start >= with.end || len(ov.waiting)+len(ov.classes) == 0 {
		return nil
	}
	if len(ov.waiting) > fewWaiting {
		ov.indexWaiting()
	}
	for _, o := range ov.waiting {
		if o.Address < with.end && o.span().overlap(with) > 0 {
			found = append(found, o)
		}
	}
	for i := range ov.classes {
		if c := &ov.classes[i]; !c.byStart.isEmpty() {
			found = c.appendOverlapping(found, with)
		}
	}
	if len(found) > 1 {
		slices.SortFunc(found, oldestFirst)
	}
	return found
}

func (c *sizeClass) appendOverlapping(found []*Object, with span) []*Object {
	c.byStart.descend(with.end-1, func(start uint64, first *Object) bool {
		if start < with.start && with.start-start >= c.longest {
			return false
		}
		if first.span().end > with.start {
			found = append(found, first)
		}
		if b := c.bunches[start]; b != nil && b.end > with.start {
			for _, o := range b.objects {
				if o.span().overlap(with) > 0 {
					found = append(found, o)
				}
			}
		}
		return true
	})
	return found
}
