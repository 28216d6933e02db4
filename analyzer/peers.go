package analyzer

import (
	"cmp"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// With a tracer for each rank, an import and its owner are in different traces.
// Those of one boot share a clock, so a trace whose imports have no owner is
// read a second time, when the others' exports are known.

type exportKey struct {
	boot  string
	token uint64
}

// export is a buffer that a process offered to others. Times are from the machine's start.
type export struct {
	from, until time.Duration
	length      uint64
	stack       *knownStack
}

type exports map[exportKey][]export

func (es exports) gather(t *replayed) {
	start := time.Duration(t.Header.StartUptime)
	for _, e := range t.AllExports() {
		key, until := exportKey{t.Header.BootID, e.Token}, AtEnd
		if e.HasEnded {
			until = start + e.Until
		}
		es[key] = append(es[key], export{start + e.From, until, e.Length, t.knownStack(e.Stack)})
	}
}

// peerJoin gives one trace's imports their owners as it is replayed.
type peerJoin struct {
	exports exports
	frees   []foreignFree // latest first
	stacks  trace.ID
}

type foreignFree struct {
	at    time.Duration
	event trace.Event
	stack trace.ID
}

func (j *peerJoin) before(t *replayed, record trace.Record, now time.Duration) {
	for n := len(j.frees); n > 0 && j.frees[n-1].at <= now; n-- {
		free := j.frees[n-1]
		t.OwnerLetGo(&free.event, free.stack, free.at)
		j.frees = j.frees[:n-1]
	}
	e, isEvent := record.(*trace.Event)
	if !isEvent || e.Op != trace.OpAcquire || !e.Has(trace.FlagImported) || e.Has(trace.FlagFailed) || t.KnowsExport(e.Token) {
		return
	}
	start := time.Duration(t.Header.StartUptime)
	for _, x := range j.exports[exportKey{t.Header.BootID, e.Token}] {
		if e.Length != 0 || x.from > start+now || x.until < start+now-e.Duration {
			continue
		}
		// The owner's stack gets a number from the far end, where the trace has none.
		j.stacks--
		e.Length, t.stacks[j.stacks] = x.length, x.stack
		if x.until != AtEnd {
			free := foreignFree{max(x.until-start, now), *e, j.stacks}
			i, _ := slices.BinarySearchFunc(j.frees, free, func(a, b foreignFree) int { return cmp.Compare(b.at, a.at) })
			j.frees = slices.Insert(j.frees, i, free)
		}
	}
}

func (t *replayed) hasOwnerlessImports() bool {
	return t.Header.BootID != "" && slices.ContainsFunc(t.Processes[1:], func(p *ledger.Process) bool {
		return p.Accounts[trace.KindCUDAIPC] != nil && p.Accounts[trace.KindCUDAIPC].UnknownSizes > 0
	})
}
