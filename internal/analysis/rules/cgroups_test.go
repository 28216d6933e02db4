package rules_test

import (
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func TestWithoutProbesSharedMemoryIsNotChargedToAJobAmongStrangers(t *testing.T) {
	for anonymous, wantFound := range map[int64]int{20 * mib: 1, 500 * mib: 0} {
		j := (&synthetic.Job{End: 10, Sampled: true}).With(&trace.Cgroup{Path: "/node", Version: 2})
		j.Sampling(trace.MetricCgroup, 1, 0).Sampling(trace.MetricAnonymous, 10*mib, 0)
		for second := range int64(j.End) {
			j.With(&trace.Sample{Time: synthetic.Seconds(float64(second)), Cgroup: 1, Readings: []trace.Reading{
				{Metric: trace.MetricAnonymous, Value: anonymous},
				{Metric: trace.MetricShared, Value: second * 2 * mib},
			}})
		}
		if found := suspects(t, j); len(found) != wantFound {
			t.Errorf("with %d bytes in the cgroup:%s", anonymous, describe(found))
		}
	}
}
