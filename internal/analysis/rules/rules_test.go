package rules_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func observations(t *testing.T, j *synthetic.Job) (found []rules.Observation) {
	t.Helper()
	for _, a := range rules.Apply(j.Collect(t)).Judged[0].Judged {
		found = append(found, a.Found...)
	}
	return found
}

func suspects(t *testing.T, j *synthetic.Job) []rules.Observation {
	t.Helper()
	return slices.DeleteFunc(observations(t, j), func(o rules.Observation) bool { return !o.IsSuspect() })
}

const address = 1 << 30

// call returns an event on one page.
func call(second float64, op trace.Op, kind trace.Kind) trace.Event {
	return trace.Event{
		Time: synthetic.Seconds(second), Op: op, Kind: kind, Process: 1, Stack: 1,
		Handle: address, Address: address, Length: 4096, Domain: 1, Token: 1,
	}
}

func with(e trace.Event, change func(*trace.Event)) trace.Event {
	change(&e)
	return e
}

func failed(code int32) func(*trace.Event) {
	return func(e *trace.Event) {
		e.Flags = trace.FlagFailed
		e.Error = code
	}
}

func jobOf(events ...trace.Event) *synthetic.Job {
	return &synthetic.Job{End: 10, Stacks: []string{"f main"}, Events: events}
}

var register = call(1, trace.OpAcquire, trace.KindMR)

// fixtures has, for each rule, a job in which it alone finds something.
var fixtures = map[string]struct {
	job      *synthetic.Job
	verdict  verdict.Verdict
	evidence string
}{
	rules.Growth: {synthetic.Lasting(6).Leaking("f", 60), verdict.Leak, "Of 60 regions made here, none was released"},
	rules.FreedWhileRegistered: {
		jobOf(register, call(2, trace.OpUnmap, trace.KindHost)),
		verdict.Hazard, "1 region (4 KiB) stayed registered after the memory under it was freed, for more than",
	},
	rules.StaleRegistration: {
		jobOf(register, call(2, trace.OpUnmap, trace.KindHost), call(3, trace.OpMap, trace.KindHost)),
		verdict.Hazard, "its address allocated again",
	},
	rules.IPCOutlivesOwner: {importOutlivingOwner(), verdict.Hazard, "stayed open after the owner had freed"},
	rules.HiddenReference: {
		jobOf(
			call(1, trace.OpAcquire, trace.KindCUDADevice),
			with(call(2, trace.OpAcquire, trace.KindDMABuf), func(e *trace.Event) {
				e.Flags = trace.FlagDescriptor
				e.Handle = 5
				e.Descriptor = 5
			}),
			call(3, trace.OpRelease, trace.KindCUDADevice)),
		verdict.Hazard, "kept it on the GPU",
	},
	rules.Duplicate: {
		jobOf(register,
			with(register, func(e *trace.Event) { e.Handle = 2 }),
			with(register, func(e *trace.Event) { e.Handle = 3 })),
		verdict.Hazard, "with up to 3 of one range",
	},
	rules.Unreleased:    {jobOf(register), verdict.Benign, "Still held 1 region"},
	rules.FailedAcquire: {jobOf(with(register, failed(12))), verdict.Hazard, "failed with ENOMEM"},
	rules.FailedRelease: {
		jobOf(with(call(1, trace.OpRelease, trace.KindMR), failed(22))),
		verdict.Hazard, "failed with EINVAL. The handle was not one that a traced call had made",
	},
}

func importOutlivingOwner() *synthetic.Job {
	byOwner := func(e *trace.Event) { e.Process = 2 }
	j := jobOf().With(&trace.Process{PID: 43})
	for _, e := range []trace.Event{
		with(call(1, trace.OpAcquire, trace.KindCUDADevice), byOwner),
		with(call(2, trace.OpExport, trace.KindCUDAIPC), byOwner),
		with(call(3, trace.OpAcquire, trace.KindCUDAIPC), func(e *trace.Event) { e.Flags = trace.FlagImported }),
		with(call(4, trace.OpRelease, trace.KindCUDADevice), byOwner),
	} {
		j.With(&e)
	}
	return j
}

func TestEachRuleFindsItsFixture(t *testing.T) {
	for _, rule := range rules.All() {
		t.Run(rule.Name, func(t *testing.T) {
			want, exists := fixtures[rule.Name]
			if !exists {
				t.Fatal("add a job in which this rule alone finds something to fixtures, in this file")
			}
			found := observations(t, want.job)
			if len(found) != 1 {
				t.Fatalf("got %+v", found)
			}
			o := found[0]
			if o.Rule != rule.Name || o.Verdict != want.verdict || !strings.Contains(o.Evidence, want.evidence) {
				t.Errorf("got %s %s: %s", o.Verdict, o.Rule, o.Evidence)
			}
			if o.Advice == "" {
				t.Error("there is no advice")
			}
		})
	}
}

func TestALeakOfAnyKindGetsTheAdviceOfItsRow(t *testing.T) {
	for _, kind := range trace.Kinds() {
		j := synthetic.Lasting(6).Leaking("f main", 60).Of(kind)
		j.Probed = "acquire@libcuda.so.1" // which is in no interface
		for i := range j.Events {
			j.Events[i].Address = uint64(i+1) << 20
		}
		found := suspects(t, j)
		if len(found) != 1 || found[0].Verdict != verdict.Leak || found[0].Advice != kind.Info().Advice {
			t.Errorf("%s: %+v", kind, found)
		}
	}
}

func TestGrowthThatNoCallExplainsIsNamed(t *testing.T) {
	for name, metric := range map[string]trace.Metric{
		"first-touch":       trace.MetricAnonymous,
		"copy-on-write":     trace.MetricPrivate,
		"gpu-memory":        trace.MetricUnexplainedGPUMemory,
		"queue-pairs":       trace.MetricQueuePairs,
		"completion-queues": trace.MetricCompletionQueues,
		"domains":           trace.MetricDomains,
		"regions":           trace.MetricUnexplainedRegions,
		"pinned":            trace.MetricUnexplainedPinned,
	} {
		found := suspects(t, synthetic.Lasting(10).Sampling(metric, 8<<20, 1<<20))
		if len(found) != 1 || found[0].UnexplainedName() != name || found[0].Verdict != verdict.Undecided {
			t.Errorf("%s: %+v", name, found)
		}
		if found := suspects(t, synthetic.Lasting(10).Sampling(metric, 8<<20, 0)); len(found) > 0 {
			t.Errorf("%s, though it is level: %+v", name, found)
		}
	}
}

func TestTheQueuesOfAConnectionAreOneObservation(t *testing.T) {
	j := synthetic.Lasting(10).Sampling(trace.MetricQueuePairs, 0, 5).Sampling(trace.MetricCompletionQueues, 0, 5)
	found := suspects(t, j.Sampling(trace.MetricUnexplainedPinned, 0, 1<<20))
	if len(found) != 1 || !strings.Contains(found[0].Evidence, "completion queues") || found[0].Amount().Bytes == 0 {
		t.Errorf("got %+v", found)
	}
}

func TestACgroupsGrowthIsItsMembers(t *testing.T) {
	for name, metric := range map[string]trace.Metric{
		"shared-memory": trace.MetricShared,
		"kernel-memory": trace.MetricKernel,
	} {
		j := synthetic.Lasting(10).With(&trace.Cgroup{Path: "/job", Version: 2}).Sampling(trace.MetricCgroup, 1, 0)
		for i := range int64(10) {
			j.With(&trace.Sample{Time: synthetic.Seconds(float64(i)), Cgroup: 1, Readings: []trace.Reading{
				{Metric: metric, Value: i * 10 << 20}, {Metric: trace.MetricMemoryLimit, Value: 1 << 30},
			}})
		}
		if found := suspects(t, j); len(found) != 1 || found[0].UnexplainedName() != name || found[0].SharedBy == "" {
			t.Errorf("%s: %+v", name, found)
		}
	}
}

func TestAStrangersSharedMemoryIsNotBlamedOnSegmentsThatLastTheRun(t *testing.T) {
	const size = 10 << 20
	for name, c := range map[string]struct {
		born, life float64
		want       int
	}{"from start to end": {born: 0.01, life: 9.5}, "one after another": {born: 1, life: 0.5, want: 1}} {
		j := &synthetic.Job{End: 10, Stacks: []string{"share main"}}
		j.With(&trace.Cgroup{Path: "/shared", Version: 2}).Sampling(trace.MetricCgroup, 1, 0)
		for i := range int64(10) {
			reading := trace.Reading{Metric: trace.MetricShared, Value: i * size}
			j.With(&trace.Sample{Time: synthetic.Seconds(float64(i)), Cgroup: 1, Readings: []trace.Reading{reading}})
			mapped := call(float64(i)*c.born, trace.OpAcquire, trace.KindHost)
			mapped.Address += uint64(i) * size
			mapped.Length = size
			mapped.Flags = trace.FlagShared
			j.Events = append(j.Events, mapped, with(mapped, func(e *trace.Event) {
				e.Op = trace.OpUnmap
				e.Time += synthetic.Seconds(c.life)
			}))
		}
		if found := suspects(t, j); len(found) != c.want {
			t.Errorf("%s: %+v", name, found)
		}
	}
}

// The resident size is sampled too seldom to show that its climb has ended, but the calls show it.
func TestACacheOfMappingsThatHasFilledIsQuiet(t *testing.T) {
	const capacity, steps, size, stepTime = 40, 55, 64 << 10, 0.1
	cache := func(goesOnRising bool) *synthetic.Job {
		j := &synthetic.Job{End: steps * stepTime, Stacks: []string{"use_cache main"}}
		for i := range steps {
			e := call(float64(i)*stepTime, trace.OpAcquire, trace.KindHost)
			e.Address = uint64(1+i%capacity) << 20
			e.Length = size
			if i >= capacity {
				j.With(new(with(e, func(e *trace.Event) { e.Op = trace.OpUnmap })))
			}
			held := int64(min(i+1, capacity)) * size
			resident := trace.Reading{Metric: trace.MetricAnonymous, Value: held}
			if goesOnRising {
				resident.Value = int64(i+1) * size
			}
			look := trace.SiteResidency{Stack: 1, Mapped: held, Resident: held}
			j.With(&e,
				&trace.Sample{Time: e.Time, Process: 1, Readings: []trace.Reading{resident}},
				&trace.Residency{Time: e.Time, Process: 1, Sites: []trace.SiteResidency{look}})
		}
		return j
	}
	if found := suspects(t, cache(false)); len(found) > 0 {
		t.Errorf("got %+v", found)
	}
	if len(suspects(t, cache(true))) == 0 {
		t.Error("the resident size rose to the end, and nothing is said")
	}
}

func TestHeadlines(t *testing.T) {
	for _, c := range [][3]string{
		{rules.FailedAcquire, "", "acquiring pins fails"},
		{rules.Growth, "queue-pairs", "queue pairs pile up"},
		{rules.Growth, "", ""},
		{"from a later release", "", ""},
	} {
		if got := rules.Headline(c[0], c[1], "pins"); got != c[2] {
			t.Errorf("%s %s: %q", c[0], c[1], got)
		}
	}
}

func TestAnErrorIsNamedOnlyByItsOwnInterface(t *testing.T) {
	const later trace.Kind = 200
	for kind, want := range map[trace.Kind]string{
		trace.KindMR:         "ENOENT",
		trace.KindGDR:        "ENOENT",
		trace.KindCUDADevice: "CUDA_ERROR_OUT_OF_MEMORY",
		later:                "error 2",
	} {
		if got := rules.ErrorName(kind, 2); got != want {
			t.Errorf("%s: got %s, want %s", kind, got, want)
		}
	}
}
