package report

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
)

func labelsOf(ticks []tick) string {
	var labels []string
	for _, each := range ticks {
		labels = append(labels, each.Label)
	}
	return strings.Join(labels, ", ")
}

func TestTimeTicksAreRound(t *testing.T) {
	for _, c := range []struct {
		from, to time.Duration
		want     string
	}{
		{0, 900 * time.Millisecond, "0.0 s, 0.2 s, 0.4 s, 0.6 s, 0.8 s"},
		{3 * time.Second, 21 * time.Second, "5 s, 10 s, 15 s, 20 s"},
		{0, 40 * time.Minute, "0 min, 10 min, 20 min, 30 min, 40 min"},
		{0, 9 * time.Hour, "0 h, 2 h, 4 h, 6 h, 8 h"},
	} {
		wantSame(t, "labels", labelsOf(timeTicks(c.from, c.to)), c.want)
	}
}

func TestAFarLimitDoesNotFlattenAChart(t *testing.T) {
	for limit, want := range map[int64]string{
		16 * mib:  "0 B, 4 MiB, 8 MiB, 12 MiB, 16 MiB",
		512 * mib: "0 B, 1 MiB, 2 MiB, 3 MiB, 4 MiB",
	} {
		curve := analyzer.Curve{To: time.Minute, Bytes: []int64{mib, 4 * mib}, Limit: "memlock", LimitBytes: limit}
		c := newChart("", kindNamed("mr"), []analyzer.Curve{curve})
		wantSame(t, "labels", labelsOf(c.YTicks), want)
		wantSame(t, "the limit is above the scale", c.IsLimitAbove, limit == 512*mib)
	}
}

func TestHeatMapMarksItsRanks(t *testing.T) {
	r := &analyzer.Report{
		Jobs:     []analyzer.Job{{Size: 3}},
		Findings: []analyzer.Finding{{Verdict: analyzer.Leak, Kind: "mr", Processes: []int{1}, Ranks: []int{2}}},
		Processes: []analyzer.Process{
			{Rank: new(0), Host: "a", Kinds: map[string]analyzer.Usage{"mr": {PeakBytes: mib}}},
			{Rank: new(2), Host: "b", Kinds: map[string]analyzer.Usage{"mr": {PeakBytes: 9 * mib}}},
		},
	}
	wantSame(t, "maps", heatMaps(r), []*heatMap{{
		Title: "RDMA registrations", Least: "1 MiB", Most: "9 MiB", Columns: []string{"0", "1", "2"},
		Rows: []heatRow{{Cells: []heatCell{
			{Title: "rank 0 on a: 1 MiB"},
			{Title: "rank 1: not watched", IsMissing: true},
			{Title: "rank 2 on b: 9 MiB", Shade: 7, IsBlamed: true},
		}}},
	}})
}

func TestTheMedianDoesNotJumpAsRanksExit(t *testing.T) {
	level := func(bytes int64, until time.Duration) analyzer.Curve {
		return analyzer.Curve{To: until, Bytes: []int64{bytes}}
	}
	curves := []analyzer.Curve{level(mib, 50*time.Second), level(mib, 55*time.Second), level(9*mib, time.Minute)}
	_, median := resample(curves, 0, time.Minute)
	wantSame(t, "the median's levels", slices.Compact(median), []int64{mib})
}
