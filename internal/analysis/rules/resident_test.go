package rules

import (
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Where a rise of the resident size is found to start depends on when it was sampled. The verdict must not.
func TestADoublingArrayHasEnoughStepsWhereverItsRiseStarts(t *testing.T) {
	const end = 6300 * time.Millisecond
	var doubling ledger.History
	for at := 150 * time.Millisecond; at < end; at *= 2 {
		size := trace.Amount{Count: 1, Bytes: at.Milliseconds() << 12}
		doubling = append(doubling, trace.Bucket{From: at, To: at, High: size, Last: size})
	}
	for from := time.Duration(0); from <= end-growth.ShortestLeak; from += 100 * time.Millisecond {
		if _, steps, _ := enlargements(doubling, from); steps < growth.FewSteps {
			t.Errorf("a rise from %v on has %d steps", from, steps)
		}
	}
	if _, steps, _ := enlargements(doubling, end); steps != 1 {
		t.Errorf("an array that has reached its size has %d steps", steps)
	}
}
