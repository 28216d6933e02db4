package analyzer

import (
	"fmt"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// What the kernel counts and no probed call accounts for has no stack to
// show. If it grows, there is no all-clear either.

func unexplained(what string, k *climb, amount trace.Amount, evidence, advice string) observation {
	o := observation{rule: "growth", verdict: Undecided, unexplained: what, unattributed: amount, evidence: evidence, advice: advice, touched: 1}
	o.trend = &trend{climb: *k}
	o.setRates(amount, k.span())
	return o
}

func unexplainedOnGPU(h *holding, found []observation) []observation {
	k := h.sampledClimb(h.process.Samples[trace.MetricUnexplainedGPUMemory], 1)
	if h.Kind != trace.KindCUDADevice || k == nil {
		return found
	}
	return append(found, unexplained("gpu-memory", k, trace.Amount{Bytes: k.rise},
		fmt.Sprintf("nvidia-smi's figure for the process rose by %s in %s, beyond what the probed calls allocated.", units.Bytes(k.rise), units.Duration(k.span())),
		"Look for arrays, graphs, modules, streams or contexts that pile up, or a memory pool that keeps what is freed."))
}

var queues = []struct {
	metric     trace.Metric
	name, noun string
}{
	{trace.MetricQueuePairs, "queue-pairs", "queue pair"},
	{trace.MetricCompletionQueues, "completion-queues", "completion queue"},
	{trace.MetricDomains, "domains", "protection domain"},
}

func unexplainedOnAdapter(h *holding, found []observation) []observation {
	if h.Kind != trace.KindMR {
		return found
	}
	samples, before := h.process.Samples, len(found)
	pinned := h.sampledClimb(samples[trace.MetricUnexplainedPinned], 1)
	for _, queue := range queues {
		k := h.sampledClimb(samples[queue.metric], 1)
		if k == nil {
			continue
		}
		sentence := fmt.Sprintf("The kernel listed %s more in %s.", units.Count(k.rise, queue.noun), units.Duration(k.span()))
		if len(found) > before { // a connection has one of each
			found[before].evidence += " " + sentence
			continue
		}
		amount := trace.Amount{Count: k.rise}
		if pinned != nil {
			amount.Bytes = pinned.rise
		}
		found = append(found, unexplained(queue.name, k, amount, sentence,
			"Look for connections, endpoints or communicators that are made and never destroyed. If they are made on first use, they stop at the number of peers."))
	}

	const advice = "Look for io_uring buffers, a driver's own queues, or a copy of libibverbs that is linked in and stripped."
	if k := h.sampledClimb(samples[trace.MetricUnexplainedRegions], 1); k != nil {
		amount := trace.Amount{Count: h.lastSampled(trace.MetricUnexplainedRegions), Bytes: h.lastSampled(trace.MetricUnexplainedBytes)}
		return append(found, unexplained("regions", k, amount,
			fmt.Sprintf("The kernel listed %s more in %s that no probed call made.", units.Count(k.rise, "region"), units.Duration(k.span())), advice))
	} else if pinned != nil && len(found) == before {
		return append(found, unexplained("pinned", pinned, trace.Amount{Bytes: pinned.rise},
			fmt.Sprintf("VmPin rose by %s in %s, beyond what the probed calls pinned.", units.Bytes(pinned.rise), units.Duration(pinned.span())), advice))
	}
	return found
}

// sampledClimb is like findTrend, for a metric that has only a few points a second. The climb's rise is its steady part.
func (h *holding) sampledClimb(history ledger.History, least int64) *climb {
	return sampledClimb(history, least, h.end)
}

const leastSampledSteps = 4

func sampledClimb(history ledger.History, least int64, end time.Duration) *climb {
	raw := curveOf(history, byBytes)
	if len(raw) <= leastSampledSteps {
		return nil
	}
	raw = raw[:max(len(raw.active()), 1)]
	k := raw.steadyClimb(least, end, false)
	if k != nil && k.peak == len(raw)-1 {
		return k
	}
	// A climb ends at its highest point, which can be a spike: an array that doubles is there twice while it is copied.
	if floor := raw.floor().steadyClimb(least, end, true); k == nil || floor != nil && floor.span() > k.span() && floor.roseSince(k.to) {
		return floor
	}
	return k
}

// roseSince reports whether a climb kept at least half of its pace after a time.
func (k *climb) roseSince(at time.Duration) bool {
	gain := k.curve[k.peak].high - k.curve[k.curve.indexAt(at)].high
	return gain > 0 && 2*float64(gain)*k.span().Seconds() >= float64(k.rise)*(k.to-at).Seconds()
}

func (c curve) steadyClimb(least int64, end time.Duration, isFloor bool) *climb {
	for _, first := range c.windowStarts() {
		// What the first sample found is no growth.
		if first = max(first, 1); first >= len(c) {
			continue
		}
		k := c.climbFrom(first)
		if k.steps < leastSampledSteps || !k.clearOfNoise() || k.repeatsEarlierTooth() || end-k.to > 2*k.stall+k.span()/2 ||
			isFloor && k.span() < (c[len(c)-1].to-c[0].from)*3/4 {
			continue
		}
		if k.rise = k.steadyRise(false, isFloor); k.rise >= least {
			return &k
		}
	}
	return nil
}
