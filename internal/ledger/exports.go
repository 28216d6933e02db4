package ledger

import (
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Export is a buffer that was offered to other processes, which can be in other traces.
type Export struct {
	Token, Length uint64
	Stack         trace.ID // that allocated it
	From, Until   time.Duration
	HasEnded      bool
}

// RememberExports has AllExports list those that have ended too.
func (l *Ledger) RememberExports() { l.endedExports = []Export{} }

func (l *Ledger) exportOf(owner *Object, token uint64) Export {
	return Export{Token: token, Length: owner.Length, Stack: owner.Stack, From: owner.Time}
}

func (l *Ledger) endExport(owner *Object, token uint64, at time.Duration) {
	if delete(l.exports, token); l.endedExports != nil {
		e := l.exportOf(owner, token)
		e.Until, e.HasEnded = at, true
		l.endedExports = append(l.endedExports, e)
	}
}

// AllExports returns those that have ended first.
func (l *Ledger) AllExports() []Export {
	all := slices.Clone(l.endedExports)
	for _, token := range slices.Sorted(maps.Keys(l.exports)) {
		all = append(all, l.exportOf(l.exports[token], token))
	}
	return all
}

// KnowsExport reports whether a token's owner is in this trace.
func (l *Ledger) KnowsExport(token uint64) bool { return l.exports[token] != nil }

// OwnerLetGo marks what an import has made, as its owner in another trace has freed it or ended.
func (l *Ledger) OwnerLetGo(imported *trace.Event, owner trace.ID, at time.Duration) {
	if !defined(l.Processes, imported.Process) || imported.Process == 0 || l.Processes[imported.Process].Exit != nil {
		return
	}
	if o := l.Processes[imported.Process].account(imported.Kind).objects.get(imported.Handle); o != nil && o.readSharing().token == imported.Token && o.Condition == trace.Sound {
		o.enter(trace.MemoryFreed, owner, at)
	}
}
