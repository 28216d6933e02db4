package ledger

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func wantEntries(t *testing.T, got *tree[int], want map[uint64]int) {
	t.Helper()
	keys := slices.Sorted(maps.Keys(want))
	var down []uint64
	got.descend(math.MaxUint64, func(key uint64, _ int) bool {
		down = append(down, key)
		return true
	})
	slices.Reverse(down)
	if !maps.Equal(maps.Collect(got.ascend), want) || !slices.Equal(down, keys) {
		t.Fatalf("the tree has %d keys, and should have %d", len(down), len(keys))
	}
}

// It grows to three levels and shrinks to nothing, and its clones must not notice.
func TestTreeAgainstAMap(t *testing.T) {
	const (
		keys  = 8000
		steps = 80_000
	)
	random := rand.New(rand.NewPCG(1, 2))
	model := map[uint64]int{}
	var got, clone tree[int]
	var cloned map[uint64]int
	for step := range steps {
		key := random.Uint64N(keys)
		if step > steps-keys {
			key = uint64(steps - step)
		}
		if step <= steps-keys && random.IntN(steps/2) > step-steps/4 {
			got.set(key, step)
			model[key] = step
		} else {
			got.remove(key)
			delete(model, key)
		}
		if near := key + random.Uint64N(3); got.get(near) != model[near] {
			t.Fatalf("step %d: key %d has %d, want %d", step, near, got.get(near), model[near])
		}
		if step%5000 == 0 || step == steps-1 {
			wantEntries(t, &got, model)
			wantEntries(t, &clone, cloned)
			clone = got.clone()
			cloned = maps.Clone(model)
			clone.set(key, -1)
			cloned[key] = -1
		}
	}
}

func TestTableAgainstAMap(t *testing.T) {
	const (
		keys  = 5000
		steps = 60_000
	)
	random := rand.New(rand.NewPCG(1, 3))
	model := map[rangeKey]bool{}
	var got table[rangeKey]
	for step := range steps {
		key := rangeKey(random.Uint64N(keys) << 12)
		isThere := got.has(uint64(key))
		if isThere != model[key] || got.count != len(model) {
			t.Fatalf("step %d: the table has %d keys, and is wrong about %d", step, got.count, key)
		}
		if random.IntN(steps/2) < step {
			got.remove(uint64(key))
			delete(model, key)
		} else if !isThere {
			got.add(key)
			model[key] = true
		}
	}
	if len(got.items) > 8*max(got.count, smallestTable) {
		t.Errorf("%d keys are left in %d places", got.count, len(got.items))
	}
}
