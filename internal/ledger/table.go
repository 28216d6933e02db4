package ledger

import (
	"math"
	"math/bits"
	"math/rand/v2"
)

// table is a hash table of items that know their own keys. It takes 11 to 17
// bytes for a pointer, where a map takes up to 39 and never shrinks. Its zero value is empty.
type table[T keyed] struct {
	items []T
	// distances has how far each item is past its own place, plus one. Those that are
	// farther come first (Robin Hood hashing), so a search looks at few items.
	distances []uint8
	count     int
}

type keyed interface{ tableKey() uint64 }

const smallestTable = 8

// hashSeed keeps a file from choosing keys that collide.
var hashSeed = rand.Uint64()

func (t *table[T]) placeOf(key uint64) int {
	high, low := bits.Mul64(key^hashSeed, 0x9e3779b97f4a7c15)
	place, _ := bits.Mul64((high^low)*0xbf58476d1ce4e5b9, uint64(len(t.items)))
	return int(place)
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
	for i, distance := t.placeOf(key), 1; int(t.distances[i]) >= distance; i, distance = t.after(i), distance+1 {
		if int(t.distances[i]) == distance && t.items[i].tableKey() == key {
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
	i, distance := t.placeOf(item.tableKey()), uint8(1)
	for ; t.distances[i] != 0; i, distance = t.after(i), distance+1 {
		if t.distances[i] < distance {
			t.items[i], t.distances[i], item, distance = item, distance, t.items[i], t.distances[i]
		} else if distance == math.MaxUint8 {
			t.resize(len(t.items) * 3 / 2)
			t.add(item)
			return
		}
	}
	t.items[i], t.distances[i] = item, distance
	t.count++
}

func (t *table[T]) remove(key uint64) {
	i := t.indexOf(key)
	if i < 0 {
		return
	}
	for next := t.after(i); t.distances[next] > 1; i, next = next, t.after(next) {
		t.items[i], t.distances[i] = t.items[next], t.distances[next]-1
	}
	var none T
	t.items[i], t.distances[i] = none, 0
	if t.count--; len(t.items) > 8*max(t.count, smallestTable) {
		t.resize(2 * t.count)
	}
}

func (t *table[T]) resize(size int) {
	old, size := *t, max(size, smallestTable)
	*t = table[T]{items: make([]T, size), distances: make([]uint8, size)}
	for item := range old.all {
		t.add(item)
	}
}

// all yields the items in no order. The table must not change meanwhile.
func (t *table[T]) all(yield func(T) bool) {
	for i, distance := range t.distances {
		if distance != 0 && !yield(t.items[i]) {
			return
		}
	}
}
