package rules_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// growingHeap is a job of 20 s whose heap gains 1 MiB a second.
type growingHeap struct {
	*synthetic.Job
	end uint64
}

const heapSeconds = 20

func newGrowingHeap() *growingHeap {
	h := &growingHeap{Job: synthetic.Lasting(heapSeconds), end: 1 << 32}
	h.Events = append(h.Events, trace.Event{Process: 1, Kind: trace.KindHost, Op: trace.OpBreak, Address: h.end})
	return h
}

func (h *growingHeap) stack(function string) trace.ID {
	names := "malloc@libc.so.6 " + function + " main"
	if !slices.Contains(h.Stacks, names) {
		h.Stacks = append(h.Stacks, names)
	}
	return trace.ID(slices.Index(h.Stacks, names) + 1)
}

func (h *growingHeap) step(finder string, at float64, size uint64) *growingHeap {
	h.end += size
	h.Events = append(h.Events, trace.Event{
		Time: synthetic.Seconds(at), Process: 1, Kind: trace.KindHost, Op: trace.OpBreak,
		Address: h.end, Stack: h.stack(finder),
	})
	return h
}

func (h *growingHeap) foundBy(finder string, from, to float64) *growingHeap {
	for at := from + 0.125; at <= to; at += 0.125 {
		h.step(finder, at, 128<<10)
	}
	return h
}

// sample adds one of a quarter of a second, in which a function has kept so many times the heap's gain.
func (h *growingHeap) sample(at float64, keeper string, share float64) *trace.MallocSample {
	work := synthetic.Seconds(0.25)
	from := synthetic.Seconds(at)
	s := &trace.MallocSample{
		Process: 1, From: from, To: from + work, Checked: from + 2*work, Work: work, LeastWork: work, SawFinders: true,
		Stayed: []trace.Survivors{{
			Stack: h.stack(keeper), Amount: trace.Amount{Count: 25, Bytes: int64(share * (256 << 10))},
			First: from, Last: from + work, Over: work, Pause: work / 25,
		}},
	}
	h.With(s)
	return s
}

func (h *growingHeap) samples(keeper string, share float64, times ...float64) *growingHeap {
	for _, at := range times {
		h.sample(at, keeper, share)
	}
	return h
}

// revise adds a later record of a sample, in which nothing has stayed.
func (h *growingHeap) revise(s *trace.MallocSample, at float64) {
	revised := *s
	revised.Checked = synthetic.Seconds(at)
	revised.Stayed = nil
	h.With(&revised)
}

func (h *growingHeap) blame(t *testing.T) string {
	var found []string
	for _, o := range rules.Apply(h.Collect(t)).Judged[0].Account(trace.KindHost).Found {
		stack := o.Stack()
		line := fmt.Sprintf("%s %.0f MiB by %s", stack.Frames[stack.Allocation].Function, float64(o.Amount().Bytes)/(1<<20), o.Method)
		if o.Unconfirmed {
			line = "perhaps " + line
		}
		found = append(found, line)
	}
	return strings.Join(found, "; ")
}

func TestWhoIsBlamedForAHeapsGrowth(t *testing.T) {
	const onlyTheFinder = "perhaps solve 20 MiB by steps"
	solving := func(h *growingHeap) *growingHeap { return h.foundBy("solve", 0, heapSeconds) }
	for name, c := range map[string]struct {
		build func(h *growingHeap)
		want  string
	}{
		"no sample":   {func(h *growingHeap) { solving(h) }, onlyTheFinder},
		"two samples": {func(h *growingHeap) { solving(h).samples("leak", 1, 4, 12) }, "leak 20 MiB by sample"},
		"one sample":  {func(h *growingHeap) { solving(h).samples("leak", 1, 12) }, "perhaps leak 20 MiB by sample"},
		"samples from the start alone": {
			func(h *growingHeap) { solving(h).samples("leak", 1, 2, 4) }, "perhaps leak 20 MiB by sample",
		},
		"far more stays than the heap gains": {
			func(h *growingHeap) { solving(h).samples("assemble", 10, 4, 12) }, onlyTheFinder,
		},
		"far less stays": {func(h *growingHeap) { solving(h).samples("log", 0.1, 4, 12) }, onlyTheFinder},
		"half as much stays": {
			func(h *growingHeap) { solving(h).samples("leak", 0.5, 4, 12) }, "leak 10 MiB by sample",
		},
		"the samples missed the finder": {func(h *growingHeap) {
			solving(h).sample(4, "log", 1).SawFinders = false
			h.sample(12, "log", 1).SawFinders = false
		}, "perhaps log 20 MiB by sample"},
		"the blocks went later": {func(h *growingHeap) {
			solving(h).revise(h.sample(4, "assemble", 1), 15)
			h.revise(h.sample(12, "assemble", 1), 15)
		}, onlyTheFinder},
		"they went as the job shut down": {func(h *growingHeap) {
			solving(h).revise(h.sample(4, "leak", 1), heapSeconds+1)
			h.revise(h.sample(12, "leak", 1), heapSeconds+1)
			h.End++
		}, "leak 20 MiB by sample"},
		"they went in a shutdown that followed the last step at once": {func(h *growingHeap) {
			solving(h).revise(h.sample(4, "leak", 1), heapSeconds-0.05)
			h.revise(h.sample(12, "leak", 1), heapSeconds-0.05)
		}, "leak 20 MiB by sample"},
		"a set-up that finds the heap full": {func(h *growingHeap) {
			h.foundBy("read_mesh", 0, 8).foundBy("solve", 8, heapSeconds)
			h.samples("read_mesh", 1, 2, 4).samples("leak", 1, 10, 16)
		}, "leak 12 MiB by sample"},
		"the same, with no later sample": {func(h *growingHeap) {
			h.foundBy("read_mesh", 0, 8).foundBy("solve", 8, heapSeconds).samples("read_mesh", 1, 2, 4)
		}, "perhaps solve 12 MiB by steps"},
		"a set-up that only the samples show": {func(h *growingHeap) {
			solving(h).samples("read_mesh", 1, 2, 7.75).samples("leak", 1, 10, 16)
		}, "leak 12 MiB by sample"},
		"imports that pause between their libraries": {func(h *growingHeap) {
			for i, at := range []float64{0.1, 4, 8} {
				loaded := trace.Reading{Metric: trace.MetricCodeFiles, Value: int64(i + 1)}
				h.With(&trace.Sample{Time: synthetic.Seconds(at), Process: 1, Readings: []trace.Reading{loaded}})
			}
			solving(h.foundBy("solve", 0, 7).foundBy("solve", 0, 7))
			slices.SortStableFunc(h.Events, func(a, b trace.Event) int { return int(a.Time - b.Time) })
			for i := range h.Events {
				h.Events[i].Address = 1<<32 + uint64(i)*128<<10
			}
		}, "perhaps solve 12 MiB by steps"},
		"imports of many functions": {func(h *growingHeap) {
			for i := range 8 {
				h.foundBy(fmt.Sprint("register_", i%4, " PyImport_ImportModuleLevelObject"), float64(i), float64(i+1))
			}
			h.foundBy("solve", 8, heapSeconds)
		}, "perhaps solve 12 MiB by steps"},
		"room for a large temporary": {func(h *growingHeap) {
			h.foundBy("solve", 0, 1).step("solve", 1.01, 24<<20).foundBy("solve", 1, heapSeconds)
		}, "perhaps solve 19 MiB by steps"}, // which is what came after it
	} {
		h := newGrowingHeap()
		c.build(h)
		if got := h.blame(t); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAHeapIsNoLeakIfLongSamplesShowNothingStay(t *testing.T) {
	for seconds, want := range map[float64]verdict.Verdict{1: verdict.Leak, 10: verdict.Undecided} {
		h := newGrowingHeap().foundBy("solve", 0, heapSeconds)
		s := h.sample(4, "log", 0.1)
		s.Work = synthetic.Seconds(seconds)
		s.LeastWork = s.Work
		s.To = s.From + s.Work
		s.Checked = s.To
		if found := suspects(t, h.Job); len(found) != 1 || found[0].Verdict != want || !found[0].Unconfirmed {
			t.Errorf("a sample of %v s gives %+v", seconds, found)
		}
	}
}

func TestShortSamplesDoNotSayThatAnotherLibrarysBlocksAreAnUnreleasedObject(t *testing.T) {
	for keeper, isUnreleased := range map[string]bool{
		"H5SL_insert@libhdf5.so.310 nc_open@libnetcdf.so.19 read:46": false,
		"new_file@libnetcdf.so.19 nc_open@libnetcdf.so.19 read:46":   true,
	} {
		h := newGrowingHeap().foundBy("solve", 0, heapSeconds).samples(keeper, 1, 4, 12)
		o := rules.Apply(h.Collect(t)).Judged[0].Account(trace.KindHost).Found[0]
		if (o.Unreleased != nil) != isUnreleased || o.SuspectsLibrary == isUnreleased || !strings.Contains(o.Advice, "nc_close") {
			t.Errorf("%s: got %q", keeper, o.Advice)
		}
	}
}
