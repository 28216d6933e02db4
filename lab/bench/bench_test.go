//go:build linux

package main

import (
	"math"
	"path/filepath"
	"testing"
	"time"
)

func TestGeneratedTotalsAreThoseOfTheReport(t *testing.T) {
	for _, p := range programs {
		job := generatedJob{program: p, ranks: 2, allRanks: 2, events: 5000, live: 100, meanGap: time.Millisecond}
		path := filepath.Join(t.TempDir(), "job.mrt")
		totals, err := job.write(path)
		if err != nil {
			t.Fatal(err)
		}
		r := reportWithSites(path)
		if err := compareTotals(r, totals); err != nil {
			t.Errorf("%s: %v", p.name, err)
		}
		totals[1][hostRegion.kind].released++
		if compareTotals(r, totals) == nil {
			t.Errorf("%s: a wrong count went unseen", p.name)
		}
	}
}

func TestSlowdownIgnoresAnOutlier(t *testing.T) {
	c := comparison{with: []float64{101, 204, 103, 900, 100}, without: []float64{100, 200, 100, 100, 100}}
	// The turns are 1, 2, 3, 800 and 0%, whose median deviation is 1.
	percent, margin := c.slowdown()
	if math.Abs(percent-2) > 0.01 || math.Abs(margin-1.66) > 0.01 {
		t.Errorf("got %g%% ± %g%%", percent, margin)
	}
}
