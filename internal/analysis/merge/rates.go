package merge

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
)

// rates has a finding's growth in each trace. It keeps the
// rates of processes that ran one after another from being added up.
type rates map[string]*traceGrowth

type traceGrowth struct {
	bytes, sumOfRates float64
	from, to          time.Duration
}

func (rs rates) add(traceID string, o *rules.Observation) {
	if o.Trend == nil || o.Rate.Bytes == 0 {
		return
	}
	g := rs[traceID]
	if g == nil {
		g = &traceGrowth{from: o.Trend.From}
		rs[traceID] = g
	}
	g.bytes += float64(o.Rate.Bytes) * o.Trend.Span().Seconds()
	g.sumOfRates += float64(o.Rate.Bytes)
	g.from = min(g.from, o.Trend.From)
	g.to = max(g.to, o.Trend.To)
}

// together returns the rate of all processes together, and its share of the sum of theirs.
func (rs rates) together() (bytesPerSecond int64, overlap float64) {
	var together, sum float64
	for _, id := range slices.Sorted(maps.Keys(rs)) {
		g := rs[id]
		// Ranks' trends begin a little apart, which is no reason to count less.
		if mean := g.bytes / (g.to - g.from).Seconds(); mean < g.sumOfRates*2/3 {
			together += mean
		} else {
			together += g.sumOfRates
		}
		sum += g.sumOfRates
	}
	return int64(together), cmp.Or(together/max(sum, 1), 1)
}
