package growth

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Total sums up one of the kernel's figures. Its fields are those of analyzer.Total, which documents them.
type Total struct {
	First     int64
	Last      int64
	Peak      int64
	PerSecond float64
}

// The names of the two totals that make up a process's resident size.
const (
	TotalAnonymous = "anonymous"
	TotalShared    = "shared"
)

// totalTable has the metrics that reports list, with their names there.
var totalTable = []struct {
	metric  trace.Metric
	name    string
	isNoisy bool // so that a small rise means nothing
}{
	{trace.MetricAnonymous, TotalAnonymous, true},
	{trace.MetricShared, TotalShared, true},
	{trace.MetricCached, "cached", true},
	{trace.MetricKernel, "kernel", true},
	{trace.MetricPinned, "pinned", false},
	{trace.MetricRegions, "regions", false},
	{trace.MetricQueuePairs, "queue_pairs", false},
	{trace.MetricCompletionQueues, "completion_queues", false},
	{trace.MetricDomains, "domains", false},
	{trace.MetricThreads, "threads", false},
	{trace.MetricDescriptors, "descriptors", false},
	{trace.MetricAllMappings, "mappings", false},
}

// Summarize returns the totals that were sampled, by name. A noisy one has a rate only if it rises by leastRise.
func Summarize(samples ledger.Samples, leastRise int64, end time.Duration) map[string]Total {
	totals := map[string]Total{}
	for _, row := range totalTable {
		history := samples[row.metric]
		if len(history) == 0 {
			continue
		}
		total := Total{First: history[0].Low.Bytes, Last: history.Last().Bytes, Peak: history.Peak().Bytes}
		least := int64(1)
		if row.isNoisy {
			least = leastRise
		}
		if t := TotalTrend(history, least, end); t != nil {
			total.PerSecond = float64(t.Rise) / t.Span().Seconds()
		}
		totals[row.name] = total
	}
	return totals
}
