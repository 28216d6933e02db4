package growth

import (
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func TestOneLateLookAtTheResidentSizeVetoesNothing(t *testing.T) {
	size := trace.Amount{Bytes: 8 << 20}
	for look, want := range map[time.Duration]verdict.Verdict{time.Second / 5: verdict.Benign, 3 * time.Second: verdict.Leak} {
		level := ledger.History{{From: look, To: look, Low: size, High: size, Last: size}}
		p := &sites.Process{Resident: level, Samples: ledger.Samples{trace.MetricData: level}}
		r := &Result{Trend: &Trend{To: 7 * time.Second, Rise: 16 << 20}}
		r.Verdict = verdict.Leak
		if compareWithKernel(p, r); r.Verdict != want {
			t.Errorf("after a look at %v, the verdict is %s", look, r.Verdict)
		}
	}
}
