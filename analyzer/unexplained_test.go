package analyzer

import (
	"testing"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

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
