package record

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// A job can start processes without end. So that neither the ledger nor a checkpoint grows with
// them, the first ended process with a signature is kept, and stands for the later ones.

// maxEnded is how many of the latest are kept in any case, unless --max-size needs their room.
const maxEnded = 2048

// forgotten takes their places in the ledger, whose IDs must stay as they are.
var forgotten = &ledger.Process{Exit: &trace.Exit{}}

// endedProcesses knows which ended processes may yet be forgotten, and which stand for others.
type endedProcesses struct {
	recent       []trace.ID // not yet compared, oldest first
	bySignature  map[string]*standIn
	standIns     map[trace.ID]*standIn
	anyForgotten bool
}

// standIn counts the processes that one stands for.
type standIn struct {
	others  int
	longest time.Duration // of their lives
}

// forgetEnded spares the latest processes to end, and returns how many it forgot.
func (r *Recorder) forgetEnded(spared int) (count int) {
	ended := &r.ended
	all := r.Ledger.Processes
	old := ended.recent[:max(len(ended.recent)-spared, 0)]
	ended.recent = slices.Clone(ended.recent[len(old):])
	hasHeirs := ancestorsByFork(all)
	for _, id := range old {
		p := all[id]
		if p == forgotten || p.Lost.Total() > 0 || p.Exit.OutOfMemory {
			continue
		}
		if hasHeirs[id] {
			ended.recent = append(ended.recent, id)
			continue
		}
		if ended.merge(p) {
			all[id] = forgotten
			count++
		}
	}
	return count
}

// ancestorsByFork returns the processes from which a living one has inherited, and so may yet release what they made.
func ancestorsByFork(all []*ledger.Process) map[trace.ID]bool {
	ancestors := map[trace.ID]bool{}
	for _, living := range all[1:] {
		if living.Exit != nil {
			continue
		}
		for p := living; p.Forked && p.Parent != 0 && !ancestors[p.Parent]; p = all[p.Parent] {
			ancestors[p.Parent] = true
		}
	}
	return ancestors
}

// merge counts a process to the one that stands for it. If there is none, it becomes one, and merge returns false.
func (e *endedProcesses) merge(p *ledger.Process) bool {
	if e.bySignature == nil {
		e.bySignature = map[string]*standIn{}
		e.standIns = map[trace.ID]*standIn{}
	}
	key := signature(p)
	first := e.bySignature[key]
	if first == nil {
		first = &standIn{}
		e.bySignature[key] = first
		e.standIns[p.ID] = first
		return false
	}
	first.others++
	first.longest = max(first.longest, lifetime(p), time.Millisecond)
	e.anyForgotten = true
	return true
}

// isForgotten reports whether a record is about a forgotten process. A sample can come that late.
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
		s := r.ended.standIns[id]
		if s.others == 0 {
			continue
		}
		p := r.Ledger.Processes[id]
		others := units.Count(s.others, "more process")
		w.Write(n.apply(&trace.Gap{
			Process: id, Kind: trace.KindHost, Time: p.Time, Duration: s.longest,
			Reason: fmt.Sprintf("the counts leave out %s like pid %d, each running", others, p.PID),
		}))
	}
	return n
}
