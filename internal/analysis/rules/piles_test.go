package rules_test

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// level is a figure as a function of the second.
type level func(second float64) float64

func rising(perSecond float64) level { return func(s float64) float64 { return 4 + perSecond*s } }

func constant(value float64) level { return func(float64) float64 { return value } }

// sampled adds five samples a second of some metrics of a process or, for process 0, of the machine.
func sampled(j *synthetic.Job, process trace.ID, of level, metrics ...trace.Metric) *synthetic.Job {
	last := int64(-1)
	for second := 0.0; second < j.End; second += 0.2 {
		value := int64(of(second))
		if value == last {
			continue
		}
		last = value
		sample := &trace.Sample{Time: synthetic.Seconds(second), Process: process}
		for _, metric := range metrics {
			sample.Readings = append(sample.Readings, trace.Reading{Metric: metric, Value: value})
		}
		j.With(sample)
	}
	return j
}

func counting(of level, metrics ...trace.Metric) *synthetic.Job {
	return sampled(synthetic.Lasting(30), 1, of, metrics...)
}

// wantVerdicts takes such as "leak sockets", or only the verdict for an observation that has sites.
func wantVerdicts(t *testing.T, j *synthetic.Job, want ...string) []rules.Observation {
	t.Helper()
	found := suspects(t, j)
	var got []string
	for _, o := range found {
		got = append(got, strings.TrimSpace(string(o.Verdict)+" "+o.UnexplainedName()))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q: %+v", got, want, found)
	}
	return found
}

func TestEachCountThatPilesUpIsOneLeak(t *testing.T) {
	for name, metrics := range map[string][]trace.Metric{
		"zombies":            {trace.MetricZombies},
		"threads":            {trace.MetricThreads, trace.MetricStacks, trace.MetricAllMappings},
		"thread-stacks":      {trace.MetricStacks, trace.MetricAllMappings},
		"sockets":            {trace.MetricSockets, trace.MetricDescriptors},
		"pipes":              {trace.MetricPipes, trace.MetricDescriptors},
		"io-uring":           {trace.MetricRings, trace.MetricDescriptors, trace.MetricFileMappings},
		"event-descriptors":  {trace.MetricEventDescriptors, trace.MetricDescriptors},
		"files":              {trace.MetricFiles, trace.MetricDescriptors},
		"device-descriptors": {trace.MetricDevices, trace.MetricDescriptors},
		"descriptors":        {trace.MetricDescriptors},
		"file-mappings":      {trace.MetricFileMappings, trace.MetricAllMappings},
		"mappings":           {trace.MetricAllMappings},
	} {
		t.Run(name, func(t *testing.T) {
			o := wantVerdicts(t, counting(rising(10), metrics...), "leak "+name)[0]
			if count := o.Amount().Count; count < 280 || count > 300 || len(o.Unexplained.Uses) == 0 {
				t.Errorf("got %+v", o)
			}
			wantVerdicts(t, counting(constant(300), metrics...))
		})
	}
}

func TestShapesOfACount(t *testing.T) {
	const leak, doubt = "leak sockets", "undecided sockets"
	for name, c := range map[string]struct {
		sockets level
		want    []string
	}{
		"a pool at the start":    {func(s float64) float64 { return min(100*s, 300) }, nil},
		"a pool that took long":  {func(s float64) float64 { return min(10*s, 150) }, nil},
		"lazy connections":       {func(s float64) float64 { return 128.5 * (1 - math.Exp(-s/2)) }, nil},
		"rounds":                 {func(s float64) float64 { return 20 * math.Mod(s, 7.6) }, nil},
		"a last phase":           {func(s float64) float64 { return max(50*(s-27), 0) }, nil},
		"a few":                  {rising(0.2), nil},
		"a pool that just ended": {func(s float64) float64 { return min(10*s, 230) }, []string{doubt}},
		"one that slows":         {func(s float64) float64 { return 500 * (1 - math.Exp(-s/20)) }, []string{doubt}},
		"a dozen":                {rising(0.4), []string{doubt}},
		"one a second":           {rising(1), []string{leak}},
		"after a pool":           {func(s float64) float64 { return min(500*s, 1000) + 5*s }, []string{leak}},
		"a late start":           {func(s float64) float64 { return max(10*(s-20), 0) }, []string{leak}},
		"beside rounds":          {func(s float64) float64 { return 30*math.Mod(s, 2) + 5*s }, []string{leak}},
	} {
		t.Run(name, func(t *testing.T) { wantVerdicts(t, counting(c.sockets, trace.MetricSockets), c.want...) })
	}
}

func TestARankMayConnectToEachOfItsPeers(t *testing.T) {
	for size, want := range map[string]string{"512": "undecided sockets", "16": "leak sockets"} {
		j := counting(rising(10), trace.MetricSockets)
		j.Environment = []string{"PMI_RANK=0", "PMI_SIZE=" + size}
		wantVerdicts(t, j, want)
	}
}

func TestACountThatHasMetItsLimitIsStillALeak(t *testing.T) {
	untilFull := func(s float64) float64 { return min(100*s, 1024) }
	j := counting(untilFull, trace.MetricSockets, trace.MetricDescriptors)
	wantVerdicts(t, j)
	o := wantVerdicts(t, sampled(j, 1, constant(1024), trace.MetricDescriptorLimit), "leak sockets")[0]
	if !strings.Contains(o.Evidence, "met its limit") {
		t.Error(o.Evidence)
	}
}

func TestLoadingLibrariesIsNoLeakOfMappings(t *testing.T) {
	wantVerdicts(t, counting(rising(20), trace.MetricAllMappings, trace.MetricCodeFiles))
}

func leakingMappings(j *synthetic.Job, stack string) *synthetic.Job {
	j.Leaking(stack, 300).Of(trace.KindHost)
	for i := range j.Events {
		j.Events[i].Address = uint64(i+1) << 20
	}
	return j
}

func TestWhatPilesUpWithAnotherFindingIsNoSecondOne(t *testing.T) {
	wantVerdicts(t, leakingMappings(counting(rising(10), trace.MetricAllMappings), "f main"), "leak")
	dmaBufs := counting(rising(10), trace.MetricDevices, trace.MetricDescriptors).Leaking("f main", 300)
	wantVerdicts(t, dmaBufs.Of(trace.KindDMABuf), "leak")

	unjoined := leakingMappings(counting(rising(10), trace.MetricStacks), "pthread_create@libc.so.6 spawn main")
	if o := wantVerdicts(t, unjoined, "leak thread-stacks")[0]; len(o.OtherStack().Frames) == 0 {
		t.Errorf("it has lost the line that starts the threads: %+v", o)
	}
}

func TestAnotherLeakDoesNotHideSockets(t *testing.T) {
	j := leakingMappings(counting(rising(10), trace.MetricSockets), "f main")
	if found := wantVerdicts(t, j, "leak", "leak sockets"); len(found[1].Links) > 0 {
		t.Errorf("they are linked: %+v", found)
	}
}

func TestThePipesOfChildrenAreLinkedToThem(t *testing.T) {
	found := wantVerdicts(t, counting(rising(10), trace.MetricZombies, trace.MetricPipes), "leak zombies", "leak pipes")
	if len(found[0].Links) == 0 || !slices.Equal(found[0].Links, found[1].Links) {
		t.Errorf("got %+v", found)
	}
}

func TestProcessesThatPileUpAreTheirStartersLeak(t *testing.T) {
	const launcher, rank, helpers = 1, 2, 60
	j := synthetic.Lasting(30).With(&trace.Process{PID: 43, Parent: launcher, Command: "rank"})
	for i := range helpers {
		j.With(&trace.Process{Time: synthetic.Seconds(float64(i) / 2), PID: uint32(100 + i), Parent: rank, Forked: true})
	}
	sampled(j, 0, rising(2), trace.MetricProcesses)
	sampled(j, 0, rising(2<<20), trace.MetricJobMemory)
	for i, p := range rules.Apply(j.Collect(t)).Judged {
		found := p.Account(trace.KindHost).Found
		if (len(found) > 0) != (i+1 == rank) {
			t.Errorf("process %d has %+v", i+1, found)
		}
		for _, o := range found {
			if o.UnexplainedName() != "processes" || o.Verdict != verdict.Leak || o.Amount().Bytes < 50<<20 {
				t.Errorf("got %+v", o)
			}
		}
	}
}

func TestTheSumOverProcessesThatComeAndGo(t *testing.T) {
	job := func() *synthetic.Job { return sampled(synthetic.Lasting(30), 0, rising(4<<20), trace.MetricJobMemory) }
	wantVerdicts(t, job(), "undecided job-memory")
	wantVerdicts(t, sampled(job(), 1, rising(4<<20), trace.MetricAnonymous), "undecided first-touch")
}

func TestASlowLaunchIsNoLeak(t *testing.T) {
	j := sampled(counting(rising(12), trace.MetricPipes), 0, rising(4), trace.MetricProcesses)
	wantVerdicts(t, j, "leak processes", "leak pipes")
	for rank := range 120 {
		environment := []string{"PMI_RANK=" + strconv.Itoa(rank)}
		j.With(&trace.Process{Time: synthetic.Seconds(float64(rank) / 4), Parent: 1, Environment: environment})
	}
	wantVerdicts(t, j)
}

func TestALongListThatIsSeldomReadForbidsAnAllClear(t *testing.T) {
	job := func(end float64) *synthetic.Job {
		everyThreeSeconds := func(s float64) float64 { return 50000 + 100*min(math.Floor(s/3), 3) }
		return sampled(synthetic.Lasting(end), 1, everyThreeSeconds, trace.MetricAllMappings)
	}
	wantVerdicts(t, job(10), "undecided mappings")
	wantVerdicts(t, job(30))
}
