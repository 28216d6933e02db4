package ledger

import (
	"math"
	"math/bits"
	"slices"
)

// tree is a B+ tree. Most events search one, so its keys are plain numbers, and
// it remembers its last leaf, as one event's searches are near each other. Its zero value is empty.
type tree[T any] struct {
	root       *node[T]
	recent     *node[T]
	recentEnd  uint64 // the last key that belongs in recent
	recentAt   int
	generation uint32 // older nodes are shared with a clone
}

// node has either values, or children with their lowest keys. Only a root can be empty.
type node[T any] struct {
	keys       []uint64
	values     []T
	children   []*node[T]
	generation uint32
}

const (
	fullNode   = 64
	sparseNode = fullNode / 4
	nodeGrowth = 8 // doubling would leave nodes half empty
)

// upTo counts the keys that are not above one. It first looks at one key in
// each cache line: unlike those of a binary search, these loads need not wait for each other.
func (n *node[T]) upTo(key uint64) int {
	const line = 8
	keys, first := n.keys, 0
	for i := line; i < len(keys); i += line {
		_, isAbove := bits.Sub64(key, keys[i], 0)
		first += line &^ -int(isAbove)
	}
	count := min(first+line, len(keys))
	for _, other := range keys[first:count] {
		_, isAbove := bits.Sub64(key, other, 0)
		count -= int(isAbove)
	}
	return count
}

// seek returns the leaf that a key belongs in, and the index of the last key there that is not above it, or -1.
func (t *tree[T]) seek(key uint64) (*node[T], int) {
	n := t.recent
	if n == nil || key > t.recentEnd || len(n.keys) == 0 || key < n.keys[0] {
		for n, t.recentEnd = t.root, math.MaxUint64; n.children != nil; {
			next := max(n.upTo(key), 1)
			if next < len(n.keys) {
				t.recentEnd = n.keys[next] - 1
			}
			n = n.children[next-1]
		}
		t.recent = n
	} else if i := t.recentAt; i >= 0 && i+1 < len(n.keys) && n.keys[i] <= key && key < n.keys[i+1] {
		return n, i
	}
	t.recentAt = n.upTo(key) - 1
	return n, t.recentAt
}

func (t *tree[T]) isEmpty() bool { return t.root == nil || len(t.root.keys) == 0 }

// lowest is for a tree that is not empty.
func (t *tree[T]) lowest() uint64 { return t.root.keys[0] }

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

// floor returns the last entry whose key is not above one.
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
	t.edit(leaf, key, i >= 0 && len(leaf.keys) < fullNode-1, func(leaf *node[T]) {
		if i >= 0 && leaf.keys[i] == key {
			leaf.values[i] = value
		} else {
			leaf.keys, leaf.values = insertAt(leaf.keys, i+1, key), insertAt(leaf.values, i+1, value)
		}
	})
}

func (t *tree[T]) remove(key uint64) {
	if t.isEmpty() {
		return
	}
	if leaf, i := t.seek(key); i >= 0 && leaf.keys[i] == key {
		t.edit(leaf, key, i > 0 && (len(leaf.keys) > sparseNode || leaf == t.root), func(leaf *node[T]) {
			leaf.keys, leaf.values = slices.Delete(leaf.keys, i, i+1), slices.Delete(leaf.values, i, i+1)
		})
	}
}

// edit changes the leaf of a key. A change is local if it concerns no other node.
func (t *tree[T]) edit(leaf *node[T], key uint64, isLocal bool, change func(*node[T])) {
	if isLocal && leaf.generation == t.generation {
		change(leaf)
		return
	}
	t.root, t.recent = t.editUnder(t.root, key, change), nil
	if len(t.root.keys) == fullNode {
		t.root = &node[T]{keys: []uint64{t.root.keys[0]}, children: []*node[T]{t.root}, generation: t.generation}
		t.root.split(0)
	} else if len(t.root.children) == 1 {
		t.root = t.root.children[0]
	}
}

func (t *tree[T]) editUnder(n *node[T], key uint64, change func(*node[T])) *node[T] {
	if n.generation != t.generation {
		n = n.part(0, len(n.keys))
		n.generation = t.generation
	}
	if n.children == nil {
		change(n)
		return n
	}
	i := max(n.upTo(key)-1, 0)
	child := t.editUnder(n.children[i], key, change)
	n.children[i], n.keys[i] = child, child.keys[0]
	if len(child.keys) < sparseNode {
		i = min(i, len(n.keys)-2)
		n.join(i)
	}
	if len(n.children[i].keys) >= fullNode {
		n.split(i)
	}
	return n
}

// part copies some of a node.
func (n *node[T]) part(from, to int) *node[T] {
	part := &node[T]{keys: slices.Clone(n.keys[from:to]), generation: n.generation}
	if n.children == nil {
		part.values = slices.Clone(n.values[from:to])
	} else {
		part.children = slices.Clone(n.children[from:to])
	}
	return part
}

// split halves a child.
func (n *node[T]) split(i int) {
	child, size := n.children[i], len(n.children[i].keys)
	n.children[i] = child.part(0, size/2)
	n.keys, n.children = insertAt(n.keys, i+1, child.keys[size/2]), insertAt(n.children, i+1, child.part(size/2, size))
}

// join makes one of a child and the next.
func (n *node[T]) join(i int) {
	a, b := n.children[i], n.children[i+1]
	n.children[i] = &node[T]{slices.Concat(a.keys, b.keys), slices.Concat(a.values, b.values), slices.Concat(a.children, b.children), n.generation}
	n.keys, n.children = slices.Delete(n.keys, i+1, i+2), slices.Delete(n.children, i+1, i+2)
}

func insertAt[T any](items []T, i int, item T) []T {
	if len(items) == cap(items) {
		items = append(make([]T, 0, len(items)+min(len(items)+1, nodeGrowth)), items...)
	}
	items = items[:len(items)+1]
	copy(items[i+1:], items[i:])
	items[i] = item
	return items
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

func (n *node[T]) ascend(yield func(uint64, T) bool) bool {
	for i, key := range n.keys {
		if n.children == nil && !yield(key, n.values[i]) || n.children != nil && !n.children[i].ascend(yield) {
			return false
		}
	}
	return true
}
