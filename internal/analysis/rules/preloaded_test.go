package rules_test

import (
	"flag"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

var seeds = flag.Uint64("seeds", 4, "how many runs of each shape of heap to judge")

type heap = synthetic.Heap

const (
	never = synthetic.Never
	kib   = 1 << 10
	mib   = 1 << 20

	leaking   = "leak main"
	importing = "PyImport_ImportModuleLevelObject@libpython3.12.so main"
)

// keep adds a block in each step, and returns their size.
func keep(h *heap, stack string, size int64, from, to, period, until float64) (total int64) {
	for _, at := range h.Steps(from, to, period) {
		h.Block(stack, size, at, until)
		total += size
	}
	return total
}

// churn adds a block in each step, with a lifetime of its own.
func churn(h *heap, stack string, size int64, period float64, life func() float64) {
	for _, at := range h.Steps(0, h.End, period) {
		h.Block(stack, size, at, at+life())
	}
}

func temporaries(h *heap, stack string) {
	churn(h, stack, 4*kib, 0.002, func() float64 { return 0.0005 })
}

// batches fills and empties a batch of some blocks a second, again and again.
func batches(h *heap, stack string, size int64, perSecond, period float64) {
	ends := append(h.Steps(0, h.End+2*period, period), math.Inf(1))
	for i := 0; ends[i] < h.End; i++ {
		keep(h, stack, size, ends[i], min(ends[i+1], h.End), 1/perSecond, min(ends[i+1], h.End))
	}
}

// cache fills for some time, and then evicts an entry for each new one.
func cache(h *heap, stackOf func(at float64) string, full float64, victim func(entries int) int) {
	var entries []synthetic.Block
	var stacks []string
	for _, at := range h.Steps(0, h.End, 0.005) {
		if at > full {
			i := victim(len(entries))
			h.Block(stacks[i], 8*kib, entries[i].From, at)
			entries = append(entries[:i], entries[i+1:]...)
			stacks = append(stacks[:i], stacks[i+1:]...)
		}
		entries = append(entries, synthetic.Block{From: at})
		stacks = append(stacks, stackOf(at))
	}
	for i, entry := range entries {
		h.Block(stacks[i], 8*kib, entry.From, h.End)
	}
}

func oneCaller(float64) string { return "insert main" }
func oldest(int) int           { return 0 }

// vector appends at an even pace up to some time, and moves to a larger block when it is full.
func vector(h *heap, stack string, bytesPerSecond, factor, until float64) (size int64) {
	at := 0.01
	for capacity := 64.0 * kib; at < until; capacity *= factor {
		full := 0.01 + capacity/bytesPerSecond
		size = int64(capacity)
		if full >= until {
			last := h.Block(stack, size, at, h.End)
			if until == h.End {
				last.Filled = full
			}
			break
		}
		h.Block(stack, size, at, full).Filled = full
		at = full
	}
	return size
}

// leakingShapes each return the bytes that the function "leak" has lost.
var leakingShapes = map[string]struct {
	end   float64
	build func(h *heap) int64
}{
	"beside a map that is rebuilt in each step": {7, func(h *heap) int64 {
		batches(h, "assemble main", 16*kib, 1000, 0.12)
		return keep(h, leaking, 100_000, 0, h.End, 0.12, never)
	}},
	"beside a map with slow steps": {20, func(h *heap) int64 {
		batches(h, "assemble main", 64*kib, 300, 5)
		return keep(h, leaking, 10_000, 0, h.End, 0.1, never)
	}},
	"after a set-up": {12, func(h *heap) int64 {
		keep(h, "read_mesh main", 8*kib, 0, 5, 0.002, never)
		return keep(h, leaking, 30_000, 5, h.End, 0.02, never)
	}},
	"after a set-up from the same stack": {16, func(h *heap) int64 {
		keep(h, leaking, 300_000, 0, 6, 0.02, never)
		return keep(h, leaking, 30_000, 6, h.End, 0.02, never)
	}},
	"after imports and MPI_Init": {20, func(h *heap) int64 {
		keep(h, "leak "+importing, 64*kib, 0, 11, 0.005, never)
		keep(h, "grow@libmpi.so.40 MPI_Init@libmpi.so.40 main", mib, 11, 13, 0.1, never)
		return keep(h, leaking, 20_000, 13, h.End, 0.02, never)
	}},
	"among temporaries of the same stack": {15, func(h *heap) int64 {
		churn(h, leaking, 4*kib, 0.02, func() float64 { return 0.0005 })
		return keep(h, leaking, 16*kib, 0, h.End, 0.02, never)
	}},
	"beside a sawtooth of the same stack": {70, func(h *heap) int64 {
		batches(h, leaking, 64*kib, 2, 12)
		return keep(h, leaking, 64*kib, 0, h.End, 0.5, never)
	}},
	"that the teardown frees": {8, func(h *heap) int64 {
		temporaries(h, "pack main")
		return keep(h, leaking, 40_000, 0, 7, 0.02, 7.5)
	}},
	"of a rank that waits long in MPI_Finalize": {30, func(h *heap) int64 {
		h.Block("barrier@libmpi.so.40 MPI_Finalize@libmpi.so.40 main", 64, 8, 29)
		return keep(h, leaking, 40_000, 0, 8, 0.02, []float64{never, 20}[h.IntN(2)])
	}},
	"of one block in 5 s": {40, func(h *heap) int64 {
		temporaries(h, "pack main")
		return keep(h, leaking, 8*mib, 2, h.End, 5, never)
	}},
	"of a vector that doubles": {6.4, func(h *heap) int64 {
		return vector(h, leaking, (2+4*h.Float64())*mib, 2, h.End)
	}},
	"of a block that realloc enlarges": {10, func(h *heap) int64 {
		return vector(h, leaking, 2*mib, 1.02, h.End)
	}},
	"of a queue that falls behind": {20, func(h *heap) (held int64) {
		for _, at := range h.Steps(0, h.End, 0.01) {
			h.Block(leaking, 32*kib, at, 2*at)
			if 2*at > h.End {
				held += 32 * kib
			}
		}
		return held
	}},
	"spread thin over many stacks": {10, func(h *heap) (total int64) {
		for _, at := range h.Steps(0, h.End, 0.02) {
			h.Block(fmt.Sprintf("leak caller%d main", h.IntN(400)), 10_000, at, never)
			total += 10_000
		}
		return total
	}},
	"of 13 bytes 2,000 times a second": {7, func(h *heap) int64 {
		temporaries(h, "pack main")
		return keep(h, leaking, 13, 0, h.End, 0.0005, never)
	}},
	"whose pace follows the machine's load": {24, func(h *heap) (total int64) {
		periods := [][]float64{{0.01, 0.1, 0.1, 0.1}, {0.1, 0.1, 0.1, 0.01}, {0.1, 0.01, 0.1, 0.1}}[h.IntN(3)]
		for i, period := range periods {
			total += keep(h, leaking, 30_000, float64(6*i), float64(6*i+6), period, never)
		}
		return total
	}},
	"after a pool of the same blocks": {12, func(h *heap) int64 {
		keep(h, leaking, 30_000, 0, 0.5, 0.0005, never)
		return keep(h, leaking, 30_000, 0.5, h.End, 0.02, never)
	}},
	"beside one large buffer of the same stack": {12, func(h *heap) int64 {
		h.Block(leaking, 30*mib, 7, never)
		return keep(h, leaking, 30_000, 0, h.End, 0.02, never)
	}},
	"that begins late": {60, func(h *heap) int64 {
		keep(h, leaking, 64*kib, 0, 0.1, 0.01, never)
		return keep(h, leaking, 64*kib, 50, h.End, 0.02, never)
	}},
	"beside a cache of the same function": {20, func(h *heap) int64 {
		cache(h, func(float64) string { return "leak insert main" }, 3, oldest)
		return keep(h, leaking, 20_000, 0, h.End, 0.05, never)
	}},
	"with lost births": {10, func(h *heap) int64 {
		h.LostShare = 0.1
		temporaries(h, "pack main")
		return keep(h, leaking, 40_000, 0, h.End, 0.02, never)
	}},
}

// healthyShapes leave nothing to suspect.
var healthyShapes = map[string]struct {
	end   float64
	build func(h *heap)
}{
	"a map in each step":      {7, func(h *heap) { batches(h, "assemble main", 16*kib, 1000, 0.12) }},
	"a map in each slow step": {20, func(h *heap) { batches(h, "assemble main", 64*kib, 200, 6) }},
	"imports for most of the run": {12, func(h *heap) {
		keep(h, "load "+importing, 64*kib, 0, 11.5, 0.005, never)
		h.OtherMemory = func(at float64) int64 { return int64(min(at, 11.5) * 8 * mib) }
	}},
	"a set-up": {12, func(h *heap) {
		keep(h, "read_mesh main", 16*kib, 0, 6, 0.005, never)
		temporaries(h, "pack main")
	}},
	"a cache that evicts its oldest": {20, func(h *heap) { cache(h, oneCaller, 4+12*h.Float64(), oldest) }},
	"a cache that evicts at random":  {20, func(h *heap) { cache(h, oneCaller, 2+12*h.Float64(), h.IntN) }},
	"a cache with many callers": {20, func(h *heap) {
		cache(h, func(float64) string { return fmt.Sprintf("insert caller%d main", h.IntN(300)) }, 10, h.IntN)
	}},
	"a cache among temporaries": {30, func(h *heap) {
		cache(h, oneCaller, 8, oldest)
		temporaries(h, oneCaller(0))
	}},
	"a pool that grows ever more rarely": {30, func(h *heap) {
		for at := 0.05; at < h.End; at *= 2 + h.Float64() {
			h.Block("grow main", mib, at, never)
		}
	}},
	"garbage in waves": {30, func(h *heap) { batches(h, "make main", 16*kib, 200, 2+8*h.Float64()) }},
	"random lifetimes": {20, func(h *heap) {
		churn(h, "request main", 64*kib, 0.005, func() float64 { return 1.5 * h.ExpFloat64() })
	}},
	"a vector that has reached its size": {6.4, func(h *heap) { vector(h, "append main", 4*mib, 2, 0.7) }},
	"a few interned strings":             {30, func(h *heap) { keep(h, "intern main", 60, 0, h.End, 0.05, never) }},
	"a last buffer after a trickle": {20, func(h *heap) {
		keep(h, "log main", 100, 0, h.End, 0.1, never)
		h.Block("log main", 20*mib, 19.5, never)
	}},
	"a short run that holds nothing more": {2, func(h *heap) {
		keep(h, "read_mesh main", 64*kib, 0, 0.5, 0.002, never)
		temporaries(h, "pack main")
	}},
	"blocks that are freed unseen": {10, func(h *heap) {
		for _, at := range h.Steps(0, h.End, 0.01) {
			h.Block("plugin main", mib, at, at+0.001).IsFreedUnseen = true
		}
	}},
}

// doubtfulShapes are undecided, with some words as the reason.
var doubtfulShapes = map[string]struct {
	end   float64
	words string
	build func(h *heap)
}{
	"a run that is too short": {3, "too little", func(h *heap) { keep(h, leaking, 40_000, 0, h.End, 0.02, never) }},
	"a leak that has just stopped": {25, "stopped", func(h *heap) {
		keep(h, leaking, 40_000, 0, 20, 0.02, never)
	}},
	"a cache that fills ever more slowly": {20, "slowing", func(h *heap) {
		for _, at := range h.Steps(0, h.End, 0.004) {
			if h.Float64() < math.Exp(-at/9) {
				h.Block(fmt.Sprintf("insert caller%d main", h.IntN(500)), 16*kib, at, never)
			}
		}
	}},
	"a full cache that gets another caller": {30, "being replaced", func(h *heap) {
		cache(h, func(at float64) string { return fmt.Sprintf("insert phase%d main", int(at/20)) }, 15, oldest)
	}},
	"a script that runs inside its import": {120, "imported", func(h *heap) {
		keep(h, "step "+importing, 40_000, 0, h.End, 0.1, never)
	}},
	"phases that each keep their data": {20, "phase", func(h *heap) {
		for phase := range 10 {
			keep(h, fmt.Sprintf("phase%d main", phase), 64*kib, float64(2*phase), float64(2*phase+2), 0.02, never)
		}
	}},
}

// eachSeed runs a subtest on a fresh heap for each seed.
func eachSeed(t *testing.T, name string, end float64, test func(*testing.T, *heap)) {
	for seed := range *seeds {
		t.Run(fmt.Sprintf("%s/%d", name, seed), func(t *testing.T) { test(t, synthetic.NewHeap(end, seed)) })
	}
}

func functionOf(o rules.Observation) string {
	stack := o.Stack()
	if stack.Allocation < 0 {
		return ""
	}
	return stack.Frames[stack.Allocation].Function
}

func describe(found []rules.Observation) (text string) {
	for _, o := range found {
		text += fmt.Sprintf("\n%s in %q of %d ± %d: %s", o.Verdict, functionOf(o), o.Amount().Bytes, o.Margin, o.Evidence)
	}
	return text
}

func TestALeakInTheHeapIsOneFindingWithItsFunctionAndSize(t *testing.T) {
	for name, shape := range leakingShapes {
		eachSeed(t, name, shape.end, func(t *testing.T, h *heap) {
			lost := shape.build(h)
			found := suspects(t, h.Job())
			if len(found) != 1 || found[0].Verdict != verdict.Leak || functionOf(found[0]) != "leak" {
				t.Fatalf("want one leak of %d, got:%s", lost, describe(found))
			}
			o := found[0]
			if off := o.Amount().Bytes - lost; max(off, -off) > lost/4+o.Margin/2 {
				t.Errorf("want %d, got:%s", lost, describe(found))
			}
			if o.Method != rules.MethodPreload || o.Unconfirmed || o.Advice == "" {
				t.Errorf("got %+v", o)
			}
		})
	}
}

func TestAHealthyHeapHasNoFinding(t *testing.T) {
	for name, shape := range healthyShapes {
		eachSeed(t, name, shape.end, func(t *testing.T, h *heap) {
			shape.build(h)
			if found := suspects(t, h.Job()); len(found) > 0 {
				t.Errorf("got:%s", describe(found))
			}
		})
	}
}

func TestAHeapThatCannotBeToldIsUndecided(t *testing.T) {
	for name, shape := range doubtfulShapes {
		eachSeed(t, name, shape.end, func(t *testing.T, h *heap) {
			shape.build(h)
			found := suspects(t, h.Job())
			if len(found) != 1 || found[0].Verdict != verdict.Undecided ||
				!strings.Contains(found[0].Evidence, shape.words) || !strings.Contains(found[0].Advice, "longer") {
				t.Errorf("want a doubt with %q, got:%s", shape.words, describe(found))
			}
		})
	}
}

func TestMappingsThatComeWithTheImportsDoNotPileUp(t *testing.T) {
	for importsUntil, want := range map[float64]bool{19.5: false, 0.1: true} {
		h := synthetic.NewHeap(20, 1)
		keep(h, "load "+importing, 64*kib, 0, importsUntil, 0.005, never)
		j := h.Job().Sampling(trace.MetricAllMappings, 700, 5)
		found := rules.Apply(j.Collect(t)).Judged[0].Account(trace.KindHost).Found
		if got := slices.ContainsFunc(found, func(o rules.Observation) bool { return o.IsCount() }); got != want {
			t.Errorf("with imports for %v s: got %+v", importsUntil, found)
		}
	}
}
