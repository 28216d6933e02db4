package rules_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// These tests are of what lies around the sampled blocks: mappings, registrations and the kernel's totals.

const stepSize = 128 * kib

// withMappings gives a job probes, and a mapping of stepSize in each twentieth of a second.
func withMappings(j *synthetic.Job, stack string, flags trace.Flags) *synthetic.Job {
	j.Sampled = false
	for i := range int(20 * j.End) {
		e := j.Object("mmap@libc.so.6 "+stack, float64(i)/20, never)
		e.Kind = trace.KindHost
		e.Flags = flags
		e.Address = address + uint64(i)*stepSize
		e.Length = stepSize
	}
	return j
}

func growingWithMappings(at float64) int64 { return int64(at * 20 * stepSize) }

func TestAHeapsStepsAreNoSecondFinding(t *testing.T) {
	h := synthetic.NewHeap(10, 1)
	keep(h, leaking, stepSize, 0, h.End, 0.05, never)
	found := suspects(t, withMappings(h.Job(), "bystander main", trace.FlagHeap))
	if len(found) != 1 || functionOf(found[0]) != "leak" || found[0].Sampled {
		t.Errorf("got:%s", describe(found))
	}
}

func TestAHeapThatGrowsWithNoBlockStayingHasOnlyASuspect(t *testing.T) {
	h := synthetic.NewHeap(10, 1)
	temporaries(h, "bystander main")
	h.OtherMemory = growingWithMappings

	found := suspects(t, h.Job())
	if len(found) != 1 || len(found[0].Sites) != 0 || !strings.Contains(found[0].Evidence, "No sampled block") {
		t.Errorf("without probes:%s", describe(found))
	}
	found = suspects(t, withMappings(h.Job(), "bystander main", trace.FlagHeap))
	if len(found) != 1 || found[0].Verdict != verdict.Undecided || !found[0].Unconfirmed ||
		found[0].Method != rules.MethodSteps || !strings.Contains(found[0].Evidence, "fragmenting") {
		t.Errorf("with probes:%s", describe(found))
	}
}

func TestTheProgramsOwnMappingsLeakBesideItsBlocks(t *testing.T) {
	h := synthetic.NewHeap(10, 1)
	keep(h, leaking, 10*kib, 0, h.End, 0.05, never)
	h.OtherMemory = growingWithMappings
	found := suspects(t, withMappings(h.Job(), "map_table main", 0))
	if len(found) != 2 || functionOf(found[0]) != "map_table" || functionOf(found[1]) != "leak" {
		t.Fatalf("got:%s", describe(found))
	}
	if mappings := found[0]; mappings.Verdict != verdict.Leak || mappings.Unconfirmed || mappings.Method != "" {
		t.Errorf("got %+v", mappings)
	}
}

func TestRegistrationsAreLinkedToTheBlocksThatTheyLieIn(t *testing.T) {
	h := synthetic.NewHeap(10, 1)
	keep(h, leaking, stepSize, 0, h.End, 0.05, never)
	j := withMappings(h.Job(), "malloc@libc.so.6 "+leaking, 0)
	for i := range 200 {
		j.Object("ibv_reg_mr@libibverbs.so.1 send main", float64(i)/20+0.01, never).Address = address + uint64(i)*stepSize
	}
	found := suspects(t, j)
	if len(found) != 2 || len(found[0].Links) != 1 || len(found[1].Links) != 1 {
		t.Fatalf("got:%s", describe(found))
	}
	if regions := found[0]; regions.OtherStack() != found[1].Stack() || found[1].Method != rules.MethodPreload {
		t.Errorf("the regions' buffers come from %+v", regions.OtherStack().Frames)
	}
}

func TestALibrarysPoolGetsItsOwnAdvice(t *testing.T) {
	h := synthetic.NewHeap(10, 1)
	keep(h, "opal_free_list_grow_st@libopen-pal.so.80 MPI_Send@libmpi.so.40 notify main", stepSize, 0, h.End, 0.1, never)
	found := suspects(t, h.Job())
	if len(found) != 1 || found[0].Stack().Store == nil || !strings.HasPrefix(found[0].Advice, found[0].Stack().Store.Advice) {
		t.Errorf("got:%s", describe(found))
	}
}

func TestTheRestOfASplitLeakIsJudgedAfresh(t *testing.T) {
	h := synthetic.NewHeap(10, 1)
	keep(h, "leak known main", 4*kib, 0, h.End, 0.002, never)
	want := keep(h, "leak fresh main", 40*kib, 0, h.End, 0.2, never)
	found := suspects(t, h.Job())
	if len(found) != 1 {
		t.Fatalf("got:%s", describe(found))
	}
	taken, rest := found[0].Split(func(s *stacks.Stack) bool { return s.Frames[2].Function == "known" })
	if rest == nil || rest.Verdict != verdict.Leak || rest.Amount().Bytes != want || rest.Margin != 0 {
		t.Errorf("want exactly %d, got %+v", want, rest)
	}
	if taken == nil || taken.Margin == 0 || taken.Margin > found[0].Margin {
		t.Errorf("got %+v of %+v", taken, found[0])
	}
}

func TestTheEvidenceCanBeChecked(t *testing.T) {
	h := synthetic.NewHeap(36, 1)
	for i := range 180 {
		at := float64(i) / 5
		h.Block(leaking, 8*kib, at, never)
		h.Block(leaking, 8*kib, at+0.1, at+0.1005)
	}
	j := h.Job()
	j.Attached = true
	const want = "Of 360 blocks made here, 180 were released within 1 ms. The other 180 are up to 36 s old"
	if found := suspects(t, j); len(found) != 1 || !strings.HasPrefix(found[0].Evidence, want) {
		t.Errorf("got:%s", describe(found))
	}
}

func TestTheTrueSizeIsNearlyAlwaysWithinTheMargin(t *testing.T) {
	const runs = 60
	var outside int
	for seed := range uint64(runs) {
		h := synthetic.NewHeap(8, seed)
		lost := keep(h, leaking, 2*kib, 0, h.End, 0.004, never)
		found := suspects(t, h.Job())
		if len(found) != 1 || found[0].Margin == 0 || found[0].Margin > lost/4 {
			t.Fatalf("seed %d: got:%s", seed, describe(found))
		}
		if off := found[0].Amount().Bytes - lost; max(off, -off) > found[0].Margin {
			outside++
		}
	}
	// Three are to be expected, and more than eight once in 350 times.
	if outside > 8 {
		t.Errorf("%d of %d are outside", outside, runs)
	}
}

func TestALeakThatIsSpreadOverManyFunctionsIsOneFinding(t *testing.T) {
	h := synthetic.NewHeap(10, 1)
	for function := range 300 {
		keep(h, fmt.Sprintf("f%d main", function), 4*kib, h.Float64(), h.End, 1, never)
	}
	found := suspects(t, h.Job())
	if len(found) != 1 || found[0].Verdict != verdict.Leak || !strings.Contains(found[0].Evidence, "300 sites") {
		t.Errorf("got:%s", describe(found))
	}
}

func TestHiddenReleasesLeaveALeakUndecided(t *testing.T) {
	h := synthetic.NewHeap(10, 1)
	keep(h, leaking, 40*kib, 0, h.End, 0.05, never)
	ofProbes := &trace.Gap{Process: 1, HidesReleases: true}
	if found := suspects(t, h.Job().With(ofProbes)); len(found) != 1 || found[0].Verdict != verdict.Leak {
		t.Errorf("a gap in the probes:%s", describe(found))
	}
	ofLibrary := &trace.Gap{Process: 1, Kind: trace.KindHeap, HidesReleases: true}
	if found := suspects(t, h.Job().With(ofLibrary)); len(found) != 1 || found[0].Verdict != verdict.Undecided {
		t.Errorf("a gap in the library:%s", describe(found))
	}
}

func TestTheHostsAccountSaysHowTheHeapWasSeen(t *testing.T) {
	window := synthetic.Lasting(5).Leaking("f main", 1).Of(trace.KindHeap)
	for want, j := range map[rules.Method]*synthetic.Job{
		rules.MethodPreload: {End: 5, Preloaded: true},
		rules.MethodWindow:  window,
		rules.MethodSample:  synthetic.Lasting(5).With(&trace.MallocSample{Process: 1}),
		rules.MethodSteps:   synthetic.Lasting(5),
		"":                  {End: 5, Sampled: true},
	} {
		if got := rules.Apply(j.Collect(t)).Judged[0].Account(trace.KindHost).HeapMethod; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// The time for each site should not grow with their number.
func BenchmarkJudgingSampledSites(b *testing.B) {
	for _, count := range []int{1000, 10_000} {
		h := synthetic.NewHeap(10, 1)
		for i := range count {
			// Half are callers of one function, and half are functions of their own.
			stack := fmt.Sprintf("f%d caller%d main", i%2*i, i)
			keep(h, stack, 32*kib, h.Float64(), h.End, 0.7, never)
		}
		collected := h.Job().Collect(b)
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				rules.Apply(collected)
			}
		})
	}
}
