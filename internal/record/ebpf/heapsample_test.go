package ebpf

import (
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

func TestSamplesThatSpendAllTheyMayCostUnderATenthOfAnyHalfMinute(t *testing.T) {
	const tick, window = 10 * time.Millisecond, 30 * time.Second
	budget := newSampleBudget()
	var spent []time.Duration // up to each tick
	var total time.Duration
	for now := tick; now < 5*time.Minute; now += tick {
		isIdle := now > time.Minute && now < 4*time.Minute // in which the budget must not pile up
		if budget.available(now) > 0 && !isIdle {
			budget.charge(tick, now)
			budget.charge(tick, now) // another rank, at the same moment
			total += tick
		}
		spent = append(spent, total)
	}
	var most time.Duration
	for i := int(window / tick); i < len(spent); i++ {
		most = max(most, spent[i]-spent[i-int(window/tick)])
	}
	if most > window/12 || most < budgetLimit {
		t.Errorf("at most %s of %s were spent", most, window)
	}
}

func TestAFreeThatIsSeenTwiceCountsOnce(t *testing.T) {
	var l lastFreed
	for i, c := range []struct {
		op     trace.Op
		handle uint64
		want   bool
	}{
		{trace.OpRelease, 0x1000, true},
		{trace.OpRelease, 0x1000, false},
		{trace.OpAcquire, 0x1000, true},
		{trace.OpRelease, 0x1000, true},
		{trace.OpRelease, 0, false},
	} {
		if got := l.isNews(&trace.Event{Op: c.op, Handle: c.handle}); got != c.want {
			t.Errorf("call %d: got %t", i, got)
		}
	}
}
