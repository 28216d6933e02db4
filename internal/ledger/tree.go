package ledger

import (
	"math"
	"math/bits"
	"slices"
)

// tree is an ordered map: a B+ tree that is copied on write. Its zero value is empty.
//
// Most events search one, so its keys are plain numbers and it remembers its latest leaf.
// With tidwall/btree, the quickest library tried, replaying the benchmarks' trace of registrations,
// CUDA and mappings takes 12% more CPU time, and that limits `mrtrace report`. On registrations
// alone, or a million objects at random addresses, the library is as quick, and takes 3 bytes more for each.
type tree[T any] struct {
	root       *node[T]
	generation uint32 // older nodes are shared with a clone

	// One event's searches are near each other, so the latest is remembered.
	recent      *node[T] // a leaf, or nil
	recentEnd   uint64   // the last key that belongs in it
	recentIndex int
}

// node is a leaf with values, or has children and their lowest keys. A key that is below
// all of those belongs under the first child. Only a root can be empty.
type node[T any] struct {
	keys       []uint64
	values     []T
	children   []*node[T]
	generation uint32
}

const (
	fullNode    = 64           // with this many keys a node is split
	sparseNode  = fullNode / 4 // with fewer it joins a neighbour
	nodeGrowth  = 8            // doubling would leave nodes half empty
	keysPerLine = 8            // of the CPU's cache
)

func (t *tree[T]) isEmpty() bool { return t.root == nil || len(t.root.keys) == 0 }

// lowest is for a tree that is not empty.
func (t *tree[T]) lowest() uint64 { return t.root.keys[0] }

// floor returns the last entry whose key is not above the given one.
func (t *tree[T]) floor(key uint64) (_ uint64, value T, found bool) {
	if t.isEmpty() || key < t.lowest() {
		return 0, value, false
	}
	leaf, i := t.seek(key)
	return leaf.keys[i], leaf.values[i], true
}

// get returns the zero value for a key that is not there.
func (t *tree[T]) get(key uint64) (none T) {
	if at, value, _ := t.floor(key); at == key {
		return value
	}
	return none
}

func (t *tree[T]) set(key uint64, value T) {
	if t.root == nil {
		t.root = &node[T]{generation: t.generation}
	}
	leaf, i := t.seek(key)
	keepsLowest := i >= 0
	needsNoSplit := len(leaf.keys)+1 < fullNode
	t.edit(leaf, key, keepsLowest && needsNoSplit, func(leaf *node[T]) {
		if i >= 0 && leaf.keys[i] == key {
			leaf.values[i] = value
			return
		}
		leaf.keys = insertAt(leaf.keys, i+1, key)
		leaf.values = insertAt(leaf.values, i+1, value)
	})
}

// remove does nothing for a key that is not there.
func (t *tree[T]) remove(key uint64) {
	if t.isEmpty() {
		return
	}
	leaf, i := t.seek(key)
	if i < 0 || leaf.keys[i] != key {
		return
	}
	keepsLowest := i > 0
	needsNoJoin := len(leaf.keys) > sparseNode || leaf == t.root
	t.edit(leaf, key, keepsLowest && needsNoJoin, func(leaf *node[T]) {
		leaf.keys = slices.Delete(leaf.keys, i, i+1)
		leaf.values = slices.Delete(leaf.values, i, i+1)
	})
}

// clone copies no node until one of the two trees changes it.
func (t *tree[T]) clone() tree[T] {
	t.generation++
	return *t
}

// ascend yields all entries. The tree must not change meanwhile.
func (t *tree[T]) ascend(yield func(uint64, T) bool) {
	if t.root != nil {
		t.root.ascend(yield)
	}
}

// descend yields the entries from a key down. Only values may change meanwhile.
func (t *tree[T]) descend(from uint64, yield func(uint64, T) bool) {
	for !t.isEmpty() && from >= t.lowest() {
		leaf, i := t.seek(from)
		for ; i >= 0; i-- {
			if !yield(leaf.keys[i], leaf.values[i]) {
				return
			}
		}
		if leaf.keys[0] == 0 {
			return
		}
		from = leaf.keys[0] - 1
	}
}

// seek returns the leaf that a key belongs in, and the index of the last key there that is not
// above it, or -1. The tree must have a root.
func (t *tree[T]) seek(key uint64) (*node[T], int) {
	leaf := t.recent
	isRecent := leaf != nil && key <= t.recentEnd && len(leaf.keys) > 0 && key >= leaf.keys[0]
	if isRecent {
		i := t.recentIndex
		if i >= 0 && i+1 < len(leaf.keys) && leaf.keys[i] <= key && key < leaf.keys[i+1] {
			return leaf, i
		}
	} else {
		leaf = t.root
		t.recentEnd = math.MaxUint64
		for !leaf.isLeaf() {
			i := max(leaf.countUpTo(key)-1, 0)
			if i+1 < len(leaf.keys) {
				t.recentEnd = leaf.keys[i+1] - 1
			}
			leaf = leaf.children[i]
		}
		t.recent = leaf
	}
	t.recentIndex = leaf.countUpTo(key) - 1
	return leaf, t.recentIndex
}

// edit changes the leaf of a key, or its copy. A change is local if it concerns no other node.
func (t *tree[T]) edit(leaf *node[T], key uint64, isLocal bool, change func(*node[T])) {
	if isLocal && leaf.generation == t.generation {
		change(leaf)
		return
	}
	t.root = t.editUnder(t.root, key, change)
	t.recent = nil
	switch {
	case len(t.root.keys) == fullNode:
		t.root = &node[T]{keys: []uint64{t.lowest()}, children: []*node[T]{t.root}, generation: t.generation}
		t.root.split(0)
	case len(t.root.children) == 1:
		t.root = t.root.children[0]
	}
}

// editUnder changes a leaf under a node, and mends the nodes between. It returns the node, or its copy.
func (t *tree[T]) editUnder(n *node[T], key uint64, change func(*node[T])) *node[T] {
	if n.generation != t.generation {
		n = n.copyPart(0, len(n.keys))
		n.generation = t.generation
	}
	if n.isLeaf() {
		change(n)
		return n
	}
	i := max(n.countUpTo(key)-1, 0)
	child := t.editUnder(n.children[i], key, change)
	n.children[i] = child
	n.keys[i] = child.keys[0]
	if len(child.keys) < sparseNode {
		i = min(i, len(n.keys)-2) // the last child joins the one before
		n.join(i)
	}
	if len(n.children[i].keys) >= fullNode {
		n.split(i)
	}
	return n
}

func (n *node[T]) isLeaf() bool { return n.children == nil }

// countUpTo counts the keys that are not above the given one, with no branch on them. It first looks at
// one key in each cache line: unlike those of a binary search, these loads need not wait for each other.
func (n *node[T]) countUpTo(key uint64) int {
	keys := n.keys
	lineStart := 0
	for i := keysPerLine; i < len(keys); i += keysPerLine {
		_, isAbove := bits.Sub64(key, keys[i], 0) // the borrow, which is 0 or 1
		lineStart += keysPerLine &^ -int(isAbove)
	}
	count := min(lineStart+keysPerLine, len(keys))
	for _, other := range keys[lineStart:count] {
		_, isAbove := bits.Sub64(key, other, 0)
		count -= int(isAbove)
	}
	return count
}

func (n *node[T]) copyPart(from, to int) *node[T] {
	part := &node[T]{keys: slices.Clone(n.keys[from:to]), generation: n.generation}
	if n.isLeaf() {
		part.values = slices.Clone(n.values[from:to])
	} else {
		part.children = slices.Clone(n.children[from:to])
	}
	return part
}

// split halves a child.
func (n *node[T]) split(i int) {
	child := n.children[i]
	half := len(child.keys) / 2
	n.children[i] = child.copyPart(0, half)
	n.children = insertAt(n.children, i+1, child.copyPart(half, len(child.keys)))
	n.keys = insertAt(n.keys, i+1, child.keys[half])
}

// join makes one of a child and the next.
func (n *node[T]) join(i int) {
	left := n.children[i]
	right := n.children[i+1]
	n.children[i] = &node[T]{
		keys:       slices.Concat(left.keys, right.keys),
		values:     slices.Concat(left.values, right.values),
		children:   slices.Concat(left.children, right.children),
		generation: n.generation,
	}
	n.keys = slices.Delete(n.keys, i+1, i+2)
	n.children = slices.Delete(n.children, i+1, i+2)
}

// ascend reports whether yield wants more.
func (n *node[T]) ascend(yield func(uint64, T) bool) bool {
	for i, value := range n.values {
		if !yield(n.keys[i], value) {
			return false
		}
	}
	for _, child := range n.children {
		if !child.ascend(yield) {
			return false
		}
	}
	return true
}

// insertAt is slices.Insert, but grows by nodeGrowth at most.
func insertAt[T any](items []T, i int, item T) []T {
	if len(items) == cap(items) {
		growth := min(len(items)+1, nodeGrowth)
		items = append(make([]T, 0, len(items)+growth), items...)
	}
	items = items[:len(items)+1]
	copy(items[i+1:], items[i:])
	items[i] = item
	return items
}
