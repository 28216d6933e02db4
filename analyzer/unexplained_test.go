package analyzer

import (
	"slices"
	"testing"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// The resident size is sampled too seldom to show that its climb has ended, but the calls show it.
func TestACacheOfMappingsThatHasFilledIsQuiet(t *testing.T) {
	const capacity, steps, size, stepTime = 40, 55, 64 << 10, 0.1
	findings := func(goesOnRising bool) []Finding {
		j := &job{end: steps * stepTime, stacks: []string{"use_cache main"}}
		for i := range steps {
			now, held := seconds(float64(i)*stepTime), int64(min(i+1, capacity))*size
			e := trace.Event{Time: now, Process: 1, Kind: trace.KindHost, Op: trace.OpAcquire, Stack: 1, Address: uint64(1+i%capacity) << 20, Length: size}
			if unmap := e; i >= capacity {
				unmap.Op = trace.OpUnmap
				j.extra = append(j.extra, &unmap)
			}
			resident := held
			if goesOnRising {
				resident = int64(i+1) * size
			}
			j.extra = append(j.extra, &e,
				&trace.Sample{Time: now, Process: 1, Readings: []trace.Reading{{Metric: trace.MetricAnonymous, Value: resident}}},
				&trace.Residency{Time: now, Process: 1, Sites: []trace.SiteResidency{{Stack: 1, Mapped: held, Resident: held}}})
		}
		return slices.DeleteFunc(analyze(t, Options{}, j).Findings, func(f Finding) bool { return f.Verdict == Benign })
	}
	if found := findings(false); len(found) > 0 {
		t.Errorf("got %+v", found)
	}
	if len(findings(true)) == 0 {
		t.Error("the resident size rose to the end, and nothing is said")
	}
}

// A sample can meet an array while it is copied to its next size, and that is then the highest level of the run.
func TestASpikeDoesNotEndAClimb(t *testing.T) {
	const samples, interval, gain = 33, 0.2, 700 << 10
	climbOf := func(spike, lastGain int) *climb {
		var resident ledger.History
		for i := range samples {
			level := int64(min(i, lastGain)*gain + i*4096)
			if i == spike {
				level *= 2
			}
			resident.Record(seconds(float64(i)*interval), trace.Amount{Bytes: 1<<20 + level}, 0, 0)
		}
		return sampledClimb(resident, smallestResidentRise, seconds(samples*interval))
	}
	for spike := 1; spike < samples; spike++ {
		if k := climbOf(spike, samples); k == nil || k.span() < shortestLeak {
			t.Errorf("with a spike in sample %d, the climb is %+v", spike, k)
		}
	}
	if k := climbOf(22, 22); k != nil && k.span() >= shortestLeak {
		t.Errorf("growth that ended with the spike is taken to last for %v", k.span())
	}
}
