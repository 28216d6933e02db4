package record

import (
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// A job can start processes without end. So that neither the ledger nor a
// checkpoint grows with them, one ended process stands for those like it.

// mostEnded is how many of the latest are kept in any case, unless --max-size needs their room.
const mostEnded = 2048

// forgotten takes their places in the ledger, whose IDs must stay as they are.
var forgotten = &ledger.Process{Exit: &trace.Exit{}}

type endedProcesses struct {
	recent       []trace.ID // oldest first
	byLikeness   map[string]*standIn
	standIns     map[trace.ID]*standIn
	anyForgotten bool
}

// standIn counts the processes that one stands for.
type standIn struct {
	others  int
	longest time.Duration
}

// likeness is equal for processes of which a report would say much the same. Sizes count to a factor of two.
func likeness(p *ledger.Process) string {
	const brief, small = 2 * time.Second, 1 << 20
	var key strings.Builder
	fmt.Fprintln(&key, p.Command, p.Environment, p.Exit.Cause, p.Exit.WaitStatus, order(int64((p.Exit.Time-p.Time)/brief)))
	// How a level came about is what tells a leak from a pool, but only in a process that lived long enough.
	shape := func(history ledger.History, unit int64) (orders [4]int) {
		orders[0] = order(history.Peak().Bytes / unit)
		if lived := p.Exit.Time - p.Time; lived >= 2*brief {
			for i := 1; i < len(orders); i++ {
				gain := history.At(p.Time + lived/4*time.Duration(i+1)).Minus(history.At(p.Time + lived/4*time.Duration(i)))
				orders[i] = order(max(gain.Bytes, 0) / unit)
			}
		}
		return orders
	}
	for _, metric := range judgedSizes {
		fmt.Fprintln(&key, shape(p.Samples[metric], small))
	}
	for _, metric := range judgedCounts {
		fmt.Fprintln(&key, shape(p.Samples[metric], 4))
	}
	for _, gap := range p.Gaps {
		fmt.Fprintln(&key, gap.Kind, gap.Reason)
	}
	for _, kind := range slices.Sorted(maps.Keys(p.Accounts)) {
		account := p.Accounts[kind]
		if account.Unreadable+account.UnknownReleases > 0 {
			fmt.Fprintln(&key, kind, order(account.Unreadable), order(account.UnknownReleases))
		}
		for _, failure := range account.Failures {
			fmt.Fprintln(&key, failure.Stack, failure.Error, order(failure.Count-failure.MadeGood))
		}
		for _, site := range slices.Concat(account.Sites(), account.TroubledSites()) {
			if lasting, _ := site.LastingBy(p.Exit.Time); !kind.IsHost() {
				fmt.Fprintln(&key, kind, site.Stack, site.Condition, site.Other, shape(site.History, 1), order(site.Live.Count), order(lasting.Count))
			} else if site.AtPeak.Bytes >= small {
				fmt.Fprintln(&key, kind, site.Stack, shape(site.History, small), order(site.Live.Bytes))
			}
		}
	}
	return key.String()
}

// These are the kernel's figures whose growth is a finding.
var (
	judgedSizes = []trace.Metric{
		trace.MetricAnonymous, trace.MetricShared, trace.MetricPrivate, trace.MetricPinned, trace.MetricUnexplainedPinned,
		trace.MetricGPUMemory, trace.MetricUnexplainedGPUMemory,
	}
	judgedCounts = []trace.Metric{trace.MetricRegions, trace.MetricUnexplainedRegions, trace.MetricQueuePairs, trace.MetricCompletionQueues, trace.MetricDomains}
)

func order(n int64) int { return bits.Len64(uint64(max(n, 0))) }

// forgetEnded spares the latest processes to end, and returns how many it forgot.
func (r *Recorder) forgetEnded(spared int) (count int) {
	ended, all := &r.ended, r.Ledger.Processes
	if ended.byLikeness == nil {
		ended.byLikeness, ended.standIns = map[string]*standIn{}, map[trace.ID]*standIn{}
	}
	hasHeirs := map[trace.ID]bool{} // which may yet release what it made
	for _, p := range all[1:] {
		for isLiving := p.Exit == nil; isLiving && p.Forked && p.Parent != 0 && !hasHeirs[p.Parent]; p = all[p.Parent] {
			hasHeirs[p.Parent] = true
		}
	}
	old := ended.recent[:max(len(ended.recent)-spared, 0)]
	ended.recent = slices.Clone(ended.recent[len(old):])
	for _, id := range old {
		p := all[id]
		if p == forgotten || p.Lost.Total() > 0 || p.Exit.OutOfMemory {
			continue
		} else if hasHeirs[id] {
			ended.recent = append(ended.recent, id)
			continue
		}
		key := likeness(p)
		if first := ended.byLikeness[key]; first == nil {
			ended.byLikeness[key] = &standIn{}
			ended.standIns[id] = ended.byLikeness[key]
		} else {
			first.others, first.longest = first.others+1, max(first.longest, p.Exit.Time-p.Time, time.Millisecond)
			all[id], ended.anyForgotten = forgotten, true
			count++
		}
	}
	return count
}

// isForgotten is for a record that comes late, as a sample can.
func (r *Recorder) isForgotten(record trace.Record) bool {
	if !r.ended.anyForgotten {
		return false
	}
	id := processOf(record)
	return id != 0 && r.Ledger.Processes[id] == forgotten
}

// writeState writes the ledger's Checkpoint or Brief without the forgotten processes, and says that they are missing.
func (r *Recorder) writeState(state func(write func(trace.Record)), w *trace.Writer) numbering {
	n := numberingOf(r.Ledger.Processes)
	state(func(record trace.Record) {
		if record != &forgotten.Process && record != forgotten.Exit {
			w.Write(n.apply(record))
		}
	})
	for _, id := range slices.Sorted(maps.Keys(r.ended.standIns)) {
		if s := r.ended.standIns[id]; s.others > 0 {
			w.Write(n.apply(&trace.Gap{
				Process: id, Kind: trace.KindHost, Time: r.Ledger.Processes[id].Time, Duration: s.longest,
				Reason: fmt.Sprintf("the counts leave out %s like pid %d, each running", units.Count(s.others, "more process"), r.Ledger.Processes[id].PID),
			}))
		}
	}
	return n
}
