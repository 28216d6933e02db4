package ledger

import (
	"math/bits"
	"slices"
)

// overlapIndex finds objects by their addresses, which can overlap. An object is
// in at most one, and its span must not change meanwhile. The zero value is empty.
type overlapIndex struct {
	// Many objects are gone before anything is looked for, so they wait in a list until then.
	waiting []*Object
	// Objects of a size are kept together, so that a huge one does not widen the search for all.
	classes []sizeClass
}

// sizeClass has the objects whose sizes are within a factor of 16.
type sizeClass struct {
	byStart    tree[*Object]
	longest    uint64                // none has been longer
	collisions map[uint64]*collision // by start
}

// collision is the objects that start where one in the tree does.
type collision struct {
	objects []*Object
	end     uint64 // none goes beyond it
}

// An object's slot says where it is. In the waiting list that is its index plus one.
const (
	noSlot             = 0
	treeSlot           = -1
	firstCollisionSlot = -2 // and down from there
)

const (
	bitsPerSizeClass = 4
	// fewWaiting are quicker to look through than to index, as they may soon be gone.
	fewWaiting = 32
	// maxSpareWaiting is the room that an emptied waiting list may keep.
	maxSpareWaiting = 4 * fewWaiting
)

func (x *overlapIndex) add(o *Object) {
	x.waiting = append(x.waiting, o)
	o.slot = int32(len(x.waiting))
}

// remove also takes an object that is in no index.
func (x *overlapIndex) remove(o *Object) {
	switch {
	case o.slot > noSlot:
		moved := swapRemove(&x.waiting, o.slot-1)
		moved.slot = o.slot
	case o.slot < noSlot:
		x.classOf(o).remove(o)
	}
	o.slot = noSlot
}

// overlapping returns the oldest first.
func (x *overlapIndex) overlapping(with span) (found []*Object) {
	if with.isEmpty() || len(x.waiting)+len(x.classes) == 0 {
		return nil
	}
	if len(x.waiting) > fewWaiting {
		x.indexWaiting()
	}
	for _, o := range x.waiting {
		if o.Address < with.end && o.span().overlap(with) > 0 {
			found = append(found, o)
		}
	}
	for i := range x.classes {
		if class := &x.classes[i]; !class.byStart.isEmpty() {
			found = class.appendOverlapping(found, with)
		}
	}
	if len(found) > 1 {
		slices.SortFunc(found, oldestFirst)
	}
	return found
}

func (x *overlapIndex) indexWaiting() {
	for _, o := range x.waiting {
		x.classOf(o).add(o)
	}
	clear(x.waiting)
	x.waiting = x.waiting[:0]
	if cap(x.waiting) > maxSpareWaiting {
		x.waiting = nil
	}
}

func (x *overlapIndex) classOf(o *Object) *sizeClass {
	i := bits.Len64(o.span().size()) / bitsPerSizeClass
	for len(x.classes) <= i {
		x.classes = append(x.classes, sizeClass{})
	}
	return &x.classes[i]
}

func (c *sizeClass) add(o *Object) {
	s := o.span()
	c.longest = max(c.longest, s.size())
	if c.byStart.get(s.start) == nil {
		c.byStart.set(s.start, o)
		o.slot = treeSlot
		return
	}
	others := c.collisions[s.start]
	if others == nil {
		others = &collision{}
		put(&c.collisions, s.start, others)
	}
	o.slot = firstCollisionSlot - int32(len(others.objects))
	others.objects = append(others.objects, o)
	others.end = max(others.end, s.end)
}

func (c *sizeClass) remove(o *Object) {
	others := c.collisions[o.Address]
	if others == nil {
		c.byStart.remove(o.Address)
		return
	}
	if o.slot == treeSlot {
		successor := swapRemove(&others.objects, int32(len(others.objects)-1))
		c.byStart.set(o.Address, successor)
		successor.slot = treeSlot
	} else {
		moved := swapRemove(&others.objects, firstCollisionSlot-o.slot)
		moved.slot = o.slot
	}
	if len(others.objects) == 0 {
		delete(c.collisions, o.Address)
	}
}

func (c *sizeClass) appendOverlapping(found []*Object, with span) []*Object {
	c.byStart.descend(with.end-1, func(start uint64, first *Object) bool {
		isOutOfReach := start < with.start && with.start-start >= c.longest
		if isOutOfReach {
			return false
		}
		if first.span().end > with.start {
			found = append(found, first)
		}
		others := c.collisions[start]
		if others == nil || others.end <= with.start {
			return true
		}
		for _, o := range others.objects {
			if o.span().overlap(with) > 0 {
				found = append(found, o)
			}
		}
		return true
	})
	return found
}

// swapRemove removes an object from a list by moving the last to its place, and returns that last one.
func swapRemove(list *[]*Object, i int32) (moved *Object) {
	objects := *list
	last := len(objects) - 1
	moved = objects[last]
	objects[i] = moved
	objects[last] = nil
	*list = objects[:last]
	return moved
}
