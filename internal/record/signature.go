package record

import (
	"fmt"
	"io"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// What is below these makes no difference to a signature.
const (
	shortLife  = 2 * time.Second
	smallSize  = 1 << 20
	smallCount = 4
)

// These are the kernel's figures whose growth is a finding.
var (
	judgedSizes = []trace.Metric{
		trace.MetricAnonymous, trace.MetricShared, trace.MetricPrivate, trace.MetricPinned,
		trace.MetricUnexplainedPinned, trace.MetricGPUMemory, trace.MetricUnexplainedGPUMemory,
	}
	judgedCounts = []trace.Metric{
		trace.MetricRegions, trace.MetricUnexplainedRegions, trace.MetricQueuePairs,
		trace.MetricCompletionQueues, trace.MetricDomains,
	}
	// In a short life these only tell how far the start had come.
	judgedInLongLives = []trace.Metric{
		trace.MetricThreads, trace.MetricZombies, trace.MetricDescriptors, trace.MetricAllMappings,
	}
)

// signature is equal for ended processes of which a report would say much the same. Sizes count to a factor of two.
func signature(p *ledger.Process) string {
	var key strings.Builder
	fmt.Fprintln(&key, p.Command, p.Environment, p.Exit.Cause, p.Exit.WaitStatus)
	fmt.Fprintln(&key, magnitude(int64(lifetime(p)/shortLife)))
	for _, metric := range judgedSizes {
		fmt.Fprintln(&key, shapeOf(p, p.Samples[metric], smallSize))
	}
	for _, metric := range judgedCounts {
		fmt.Fprintln(&key, shapeOf(p, p.Samples[metric], smallCount))
	}
	if lifetime(p) >= shortLife {
		for _, metric := range judgedInLongLives {
			fmt.Fprintln(&key, shapeOf(p, p.Samples[metric], smallCount))
		}
	}
	for _, gap := range p.Gaps {
		fmt.Fprintln(&key, gap.Kind, gap.Reason)
	}
	for _, unwatched := range p.Unwatched {
		fmt.Fprintln(&key, unwatched.Hardware)
	}
	for _, kind := range slices.Sorted(maps.Keys(p.Accounts)) {
		signAccount(&key, p, kind)
	}
	return key.String()
}

func signAccount(key io.Writer, p *ledger.Process, kind trace.Kind) {
	account := p.Accounts[kind]
	if account.Unreadable+account.UnknownReleases > 0 {
		fmt.Fprintln(key, kind, magnitude(account.Unreadable), magnitude(account.UnknownReleases))
	}
	for _, failure := range account.Failures {
		fmt.Fprintln(key, failure.Stack, failure.Error, magnitude(failure.Count-failure.Retried))
	}
	for _, site := range slices.Concat(account.Sites(), account.ConditionSites()) {
		switch {
		case !kind.IsHost():
			lasting, _ := site.LastingBy(p.Exit.Time)
			fmt.Fprintln(key, kind, site.Stack, site.Condition, site.Other,
				shapeOf(p, site.History, 1), magnitude(site.Live.Count), magnitude(lasting.Count))
		case site.AtPeak.Bytes >= smallSize:
			fmt.Fprintln(key, kind, site.Stack, shapeOf(p, site.History, smallSize), magnitude(site.Live.Bytes))
		}
	}
}

// shape is the magnitudes of a history's peak, and of its gains in the last three quarters of a process's life.
type shape struct {
	peak  int
	gains [3]int
}

func shapeOf(p *ledger.Process, history ledger.History, unit int64) shape {
	s := shape{peak: magnitude(history.Peak().Bytes / unit)}
	// How a level came about is what tells a leak from a pool, but only in a process that lived long enough.
	if lifetime(p) < 2*shortLife {
		return s
	}
	quarter := lifetime(p) / 4
	for i := range s.gains {
		from := p.Time + quarter*time.Duration(i+1)
		gain := history.At(from + quarter).Minus(history.At(from))
		s.gains[i] = magnitude(gain.Bytes / unit)
	}
	return s
}

func lifetime(ended *ledger.Process) time.Duration { return ended.Exit.Time - ended.Time }

// magnitude is the number of bits in n, or 0 if it is not positive.
func magnitude(n int64) int { return bits.Len64(uint64(max(n, 0))) }
