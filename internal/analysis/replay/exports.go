package replay

import (
	"cmp"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Exports are the buffers that the processes of some traces offered to others.
//
// With a tracer for each rank, an import and its owner are in different traces. Those of one boot share a
// clock, so a trace whose imports have no owner is read a second time, when the others' exports are known.
type Exports map[exportKey][]export

type exportKey struct {
	boot  string
	token uint64
}

// export is one buffer. Its times count from the machine's start.
type export struct {
	from   time.Duration
	until  time.Duration // AtEnd if it outlived its trace
	length uint64
	stack  *stacks.Entry
}

// Add takes the exports of a trace that has been read.
func (es Exports) Add(t *Trace) {
	start := time.Duration(t.Header.StartUptime)
	for _, e := range t.AllExports() {
		x := export{from: start + e.From, until: AtEnd, length: e.Length, stack: t.StackTable.Entry(e.Stack)}
		if e.HasEnded {
			x.until = start + e.Until
		}
		key := exportKey{t.Header.BootID, e.Token}
		es[key] = append(es[key], x)
	}
}

// LacksOwners reports whether a trace that has been read has imports whose owners may be in other traces.
func (t *Trace) LacksOwners() bool {
	return t.Header.BootID != "" && slices.ContainsFunc(t.Processes[1:], func(p *ledger.Process) bool {
		imports := p.Accounts[trace.KindCUDAIPC]
		return imports != nil && imports.UnknownSizes > 0
	})
}

// JoinOwners has the reading that follows look for the owners of imports among some exports.
// Those must be of traces with the same catalog, and must not change meanwhile.
func (t *Trace) JoinOwners(exports Exports) { t.owners = &ownerJoin{exports: exports} }

// ownerJoin gives one trace's imports their owners as it is read.
type ownerJoin struct {
	exports Exports
	frees   []ownerFree // those that are still to come, latest first
}

// ownerFree is when the owner of an import, in another trace, freed the memory or ended.
type ownerFree struct {
	at       time.Duration
	imported trace.Event
	stack    trace.ID // that allocated it
}

// before applies the owners' frees up to now, and completes the next record if that is an import.
func (j *ownerJoin) before(t *Trace, next trace.Record, now time.Duration) {
	for len(j.frees) > 0 && j.frees[len(j.frees)-1].at <= now {
		free := j.frees[len(j.frees)-1]
		j.frees = j.frees[:len(j.frees)-1]
		t.MarkOwnerFreed(&free.imported, free.stack, free.at)
	}
	e, isEvent := next.(*trace.Event)
	if !isEvent || !isImport(e) || t.KnowsExport(e.Token) {
		return
	}
	start := time.Duration(t.Header.StartUptime)
	for _, x := range j.exports[exportKey{t.Header.BootID, e.Token}] {
		wasOnOffer := x.from <= start+now && x.until >= start+now-e.Duration
		if e.Length != 0 || !wasOnOffer {
			continue
		}
		e.Length = x.length
		if x.until != AtEnd {
			j.expect(ownerFree{at: max(x.until-start, now), imported: *e, stack: t.StackTable.Adopt(x.stack)})
		}
	}
}

func (j *ownerJoin) expect(free ownerFree) {
	i, _ := slices.BinarySearchFunc(j.frees, free, func(a, b ownerFree) int { return cmp.Compare(b.at, a.at) })
	j.frees = slices.Insert(j.frees, i, free)
}

func isImport(e *trace.Event) bool {
	return e.Op == trace.OpAcquire && e.Has(trace.FlagImported) && !e.Has(trace.FlagFailed)
}
