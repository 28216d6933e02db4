package rules_test

import (
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func foundOfKind(t *testing.T, j *synthetic.Job, kind trace.Kind) []rules.Observation {
	return rules.Apply(j.Collect(t)).Judged[0].Account(kind).Found
}

func TestQueuePairsMayBeOneForEachPeer(t *testing.T) {
	for size, want := range map[string]verdict.Verdict{"2": verdict.Leak, "512": verdict.Undecided} {
		j := synthetic.Lasting(20).Leaking("dial main", 200).Of(trace.KindQueuePair)
		j.Environment = []string{"PMI_RANK=0", "PMI_SIZE=" + size}
		if got := foundOfKind(t, j, trace.KindQueuePair)[0].Verdict; got != want {
			t.Errorf("with %s ranks: got %s, want %s", size, got, want)
		}
	}
}

func TestQueuePairsThatCallsMadeAreNotUnexplainedToo(t *testing.T) {
	for made, want := range map[int]int{200: 0, 20: 1} {
		j := synthetic.Lasting(20).Leaking("dial main", made).Of(trace.KindQueuePair)
		j.Sampling(trace.MetricQueuePairs, 0, 10)
		if got := foundOfKind(t, j, trace.KindMR); len(got) != want {
			t.Errorf("with %d made by calls: got %+v", made, got)
		}
	}
}

func TestAFailureGetsItsCause(t *testing.T) {
	const eagain, enomem, einval, emfile = 11, 12, 22, 24
	sample := func(process trace.ID, metric trace.Metric, value int64) trace.Record {
		return &trace.Sample{Process: process, Readings: []trace.Reading{{Metric: metric, Value: value}}}
	}
	for want, c := range map[string]struct {
		kind    trace.Kind
		errno   int32
		samples []trace.Record
	}{
		"once ibv_fork_init has been called": {trace.KindMR, eagain, []trace.Record{
			sample(0, trace.MetricMappingLimit, 65530), sample(1, trace.MetricMappings, 65530),
		}},
		"The adapter's max_qp is 10": {
			trace.KindQueuePair, einval, []trace.Record{sample(0, trace.MetricQueuePairLimit, 10)},
		},
		"its own memlock limit is 64 KiB": {
			trace.KindCompletionQueue, enomem, []trace.Record{sample(1, trace.MetricMemlockLimit, 64<<10)},
		},
		"its limit on open files": {trace.KindCompletionChannel, emfile, nil},
	} {
		j := synthetic.Lasting(20).Evenly("dial main", 10, 0, 1, synthetic.At(synthetic.Never)).Of(c.kind)
		j.With(c.samples...).With(new(with(call(2, trace.OpAcquire, c.kind), failed(c.errno))))
		var evidence string
		for _, o := range foundOfKind(t, j, c.kind) {
			evidence += o.Evidence
		}
		if !strings.Contains(evidence, want) {
			t.Errorf("want %q in %q", want, evidence)
		}
	}
}
