package ledger

import (
	"cmp"
	"math/bits"

	"github.com/google/btree"
)

// span is an object at some addresses.
type span struct {
	start, end uint64
	object     *Object
}

func spanOf(address, length uint64, o *Object) span {
	return span{address, max(address+length, address), o}
}

func (s span) overlap(other span) uint64 {
	if start, end := max(s.start, other.start), min(s.end, other.end); start < end {
		return end - start
	}
	return 0
}

// spans finds objects by address. Its zero value is empty. Spans of a size are
// kept together, so that a huge one does not widen the search for all.
type spans struct {
	classes []sizeClass
}

type sizeClass struct {
	tree    *btree.BTreeG[span]
	longest uint64 // 0 if no two overlap
}

const treeDegree = 16

func classOf(s span) int { return bits.Len64(s.end-s.start) / 4 }

func byAddress(a, b span) bool {
	if a.start != b.start || a.object == nil || b.object == nil {
		return a.start < b.start || a.start == b.start && a.object == nil && b.object != nil
	}
	return cmp.Or(cmp.Compare(a.object.Handle, b.object.Handle), cmp.Compare(a.object.Kind, b.object.Kind)) < 0
}

func (ss *spans) add(s span, mayOverlap bool) {
	for len(ss.classes) <= classOf(s) {
		ss.classes = append(ss.classes, sizeClass{})
	}
	class := &ss.classes[classOf(s)]
	if class.tree == nil {
		class.tree = btree.NewG(treeDegree, byAddress)
	}
	if mayOverlap {
		class.longest = max(class.longest, s.end-s.start)
	}
	class.tree.ReplaceOrInsert(s)
}

func (ss *spans) remove(s span) {
	if i := classOf(s); i < len(ss.classes) && ss.classes[i].tree != nil {
		ss.classes[i].tree.Delete(s)
	}
}

func (ss *spans) overlapping(with span) (found []span) {
	for _, class := range ss.classes {
		if class.tree == nil || class.tree.Len() == 0 {
			continue
		}
		class.tree.DescendLessOrEqual(span{start: with.end}, func(s span) bool {
			if s.overlap(with) > 0 {
				found = append(found, s)
			}
			return s.start+class.longest > with.start
		})
	}
	return found
}

// coverage counts the bytes that any of some ranges covers.
type coverage struct {
	depths *btree.BTreeG[edge]
	bytes  int64
}

// edge is where the number of ranges changes.
type edge struct {
	at    uint64
	depth int
}

func newCoverage() *coverage {
	return &coverage{depths: btree.NewG(treeDegree, func(a, b edge) bool { return a.at < b.at })}
}

func (c *coverage) depthAt(at uint64) (depth int) {
	c.depths.DescendLessOrEqual(edge{at: at}, func(e edge) bool {
		depth = e.depth
		return false
	})
	return depth
}

// change adds a range with 1, and takes it out with -1.
func (c *coverage) change(s span, by int) {
	last := edge{s.end, c.depthAt(s.end)}
	c.depths.ReplaceOrInsert(edge{s.start, c.depthAt(s.start)})
	var edges []edge
	c.depths.AscendRange(edge{at: s.start}, last, func(e edge) bool {
		edges = append(edges, e)
		return true
	})
	edges = append(edges, last)
	for i, e := range edges {
		if e.at < s.end {
			if size := int64(edges[i+1].at - e.at); e.depth == 0 || e.depth+by == 0 {
				c.bytes += int64(by) * size
			}
			e.depth += by
		}
		if c.depths.Delete(e); e.depth != c.depthAt(e.at) {
			c.depths.ReplaceOrInsert(e)
		}
	}
}
