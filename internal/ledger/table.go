package ledger

import (
	"math"
	"math/bits"
	"math/rand/v2"
)

// table is a hash table of items that know their own keys. Its zero value is empty.
//
// It takes 13 to 19 bytes for a pointer, where a map takes up to 39 and never shrinks. With maps, a
// ledger of a million regions takes 161 bytes for each in place of 115, which would put a tracer
// beyond its 300 MiB, and is no quicker. BenchmarkTableAndMap compares the two.
//
// It probes linearly, and of the items that compete for a place, the one that is farther from
// its own comes first (Robin Hood hashing).
type table[T keyed] struct {
	items []T
	marks []mark // of each place
	count int
}

// keyed is an item whose key stays the same while it is in a table.
type keyed interface{ tableKey() uint64 }

// mark describes the item in a place, and is 0 for an empty one. Its high byte is how far the item
// is past its own place, plus one. Its low byte is from the hash, and spares a look at the wrong item.
type mark uint16

const (
	markHashBits mark = 0xff
	markStep     mark = 1 << 8 // one place farther
	// farthestMark leaves room for a search to step past it.
	farthestMark = math.MaxUint16 - 2*markStep
)

const (
	smallestTable = 8
	// A table grows by half when it is this full, and shrinks when it has this many places for each item.
	fullPercent      = 80
	maxPlacesPerItem = 8
)

// These odd numbers mix the bits of what they multiply.
const (
	goldenRatio = 0x9e3779b97f4a7c15
	splitMix    = 0xbf58476d1ce4e5b9
)

// hashSeed keeps a file from choosing keys that collide.
var hashSeed = rand.Uint64()

// home returns a key's own place, and the mark that it would have there.
func (t *table[T]) home(key uint64) (int, mark) {
	high, low := bits.Mul64(key^hashSeed, goldenRatio)
	hash := (high ^ low) * splitMix
	place, rest := bits.Mul64(hash, uint64(len(t.items)))
	return int(place), markStep | mark(rest>>56)
}

func (t *table[T]) after(i int) int {
	if i+1 == len(t.items) {
		return 0
	}
	return i + 1
}

// indexOf returns -1 for a key that is not there.
func (t *table[T]) indexOf(key uint64) int {
	if t.count == 0 {
		return -1
	}
	i, wanted := t.home(key)
	// The key would have come before any item that is nearer to its own place.
	for t.marks[i]|markHashBits >= wanted {
		if t.marks[i] == wanted && t.items[i].tableKey() == key {
			return i
		}
		i = t.after(i)
		wanted += markStep
	}
	return -1
}

func (t *table[T]) has(key uint64) bool { return t.indexOf(key) >= 0 }

// get returns the zero value for a key that is not there.
func (t *table[T]) get(key uint64) (item T) {
	if i := t.indexOf(key); i >= 0 {
		return t.items[i]
	}
	return item
}

// add takes an item whose key is not there yet.
func (t *table[T]) add(item T) {
	if 100*t.count >= fullPercent*len(t.items) {
		t.grow()
	}
	i, m := t.home(item.tableKey())
	for t.marks[i] != 0 {
		if t.marks[i] < m { // so it gives up its place, and moves on
			t.items[i], item = item, t.items[i]
			t.marks[i], m = m, t.marks[i]
		}
		if m >= farthestMark {
			t.grow()
			t.add(item)
			return
		}
		i = t.after(i)
		m += markStep
	}
	t.items[i] = item
	t.marks[i] = m
	t.count++
}

// remove does nothing for a key that is not there.
func (t *table[T]) remove(key uint64) {
	i := t.indexOf(key)
	if i < 0 {
		return
	}
	// The items that follow move back, up to one that is in its own place.
	for next := t.after(i); t.marks[next] >= 2*markStep; next = t.after(next) {
		t.items[i] = t.items[next]
		t.marks[i] = t.marks[next] - markStep
		i = next
	}
	var none T
	t.items[i] = none
	t.marks[i] = 0
	t.count--
	if len(t.items) > maxPlacesPerItem*max(t.count, smallestTable) {
		t.resize(2 * t.count)
	}
}

func (t *table[T]) grow() { t.resize(len(t.items) * 3 / 2) }

func (t *table[T]) resize(places int) {
	old := *t
	places = max(places, smallestTable)
	*t = table[T]{items: make([]T, places), marks: make([]mark, places)}
	for item := range old.all {
		t.add(item)
	}
}

// all yields the items in no order. The table must not change meanwhile.
func (t *table[T]) all(yield func(T) bool) {
	for i, m := range t.marks {
		if m != 0 && !yield(t.items[i]) {
			return
		}
	}
}
