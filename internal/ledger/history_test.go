package ledger

import (
	"slices"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

func TestHistoryStaysSmallAndSharpAtItsEnd(t *testing.T) {
	const day = 24 * time.Hour
	step := 50 * time.Millisecond
	if testing.Short() {
		step = time.Second
	}
	var h History
	for at := step; at <= day; at += step {
		h.Record(at, trace.Amount{Count: int64(at / step)}, 1, 0)
	}
	if len(h) > 800 {
		t.Errorf("%d buckets", len(h))
	}
	if slices.ContainsFunc(h, func(b trace.Bucket) bool { return b.To-b.From > (day-b.To)/ageResolution }) {
		t.Error("a bucket is too wide for its age")
	}
	const lately = day - time.Second
	if got := h.At(lately).Count; got != int64(lately/step) {
		t.Errorf("a second before the end the level is %d, want %d", got, lately/step)
	}
}

func TestASumHasTheLevelsOfItsParts(t *testing.T) {
	const seconds = 30
	// Part n rises by 1 every n seconds. Part 0 stays empty.
	parts := make([]History, 6)
	for n := 1; n < len(parts); n++ {
		for second := n; second <= seconds; second += n {
			parts[n].Record(time.Duration(second)*time.Second, trace.Amount{Count: int64(second / n)}, 1, 0)
		}
	}
	sum := Sum(parts...)
	for second := range int64(seconds + 1) {
		want := second + second/2 + second/3 + second/4 + second/5
		if got := sum.At(time.Duration(second) * time.Second).Count; got != want {
			t.Errorf("at %d s the sum is %d, want %d", second, got, want)
		}
	}
}
