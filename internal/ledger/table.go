package ledger

import (
	"math"
	"math/bits"
	"math/rand/v2"
)

// table is a hash table of items that know their own keys. It takes 13 to 19
// bytes for a pointer, where a map takes up to 39 and never shrinks. Its zero value is empty.
type table[T keyed] struct {
	items []T
	// A mark's high byte is how far its item is past its own place, plus one. Those that are farther
	// come first (Robin Hood hashing). The low byte is from the hash, and spares a look at the wrong item.
	marks []uint16
	count int
}

type keyed interface{ tableKey() uint64 }

const (
	smallestTable = 8
	markStep      = 1 << 8 // of distance, in a mark
)

// hashSeed keeps a file from choosing keys that collide.
var hashSeed = rand.Uint64()

func (t *table[T]) placeOf(key uint64) (_ int, mark uint16) {
	high, low := bits.Mul64(key^hashSeed, 0x9e3779b97f4a7c15)
	place, rest := bits.Mul64((high^low)*0xbf58476d1ce4e5b9, uint64(len(t.items)))
	return int(place), markStep | uint16(rest>>56)
}

func (t *table[T]) after(i int) int {
	if i+1 == len(t.items) {
		return 0
	}
	return i + 1
}

func (t *table[T]) indexOf(key uint64) int {
	if t.count == 0 {
		return -1
	}
	for i, mark := t.placeOf(key); t.marks[i]|(markStep-1) >= mark; i, mark = t.after(i), mark+markStep {
		if t.marks[i] == mark && t.items[i].tableKey() == key {
			return i
		}
	}
	return -1
}

// get returns the zero value for a key that is not there.
func (t *table[T]) get(key uint64) (item T) {
	if i := t.indexOf(key); i >= 0 {
		return t.items[i]
	}
	return item
}

// add takes an item whose key is not there yet.
func (t *table[T]) add(item T) {
	if 5*t.count >= 4*len(t.items) {
		t.resize(len(t.items) * 3 / 2)
	}
	i, mark := t.placeOf(item.tableKey())
	for ; t.marks[i] != 0; i, mark = t.after(i), mark+markStep {
		if t.marks[i] < mark {
			t.items[i], t.marks[i], item, mark = item, mark, t.items[i], t.marks[i]
		}
		if mark >= math.MaxUint16-2*markStep {
			t.resize(len(t.items) * 3 / 2)
			t.add(item)
			return
		}
	}
	t.items[i], t.marks[i] = item, mark
	t.count++
}

func (t *table[T]) remove(key uint64) {
	i := t.indexOf(key)
	if i < 0 {
		return
	}
	for next := t.after(i); t.marks[next] >= 2*markStep; i, next = next, t.after(next) {
		t.items[i], t.marks[i] = t.items[next], t.marks[next]-markStep
	}
	var none T
	t.items[i], t.marks[i] = none, 0
	if t.count--; len(t.items) > 8*max(t.count, smallestTable) {
		t.resize(2 * t.count)
	}
}

func (t *table[T]) resize(size int) {
	old, size := *t, max(size, smallestTable)
	*t = table[T]{items: make([]T, size), marks: make([]uint16, size)}
	for item := range old.all {
		t.add(item)
	}
}

// all yields the items in no order. The table must not change meanwhile.
func (t *table[T]) all(yield func(T) bool) {
	for i, mark := range t.marks {
		if mark != 0 && !yield(t.items[i]) {
			return
		}
	}
}
