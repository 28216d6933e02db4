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
	Stack         trace.ID      // that allocated it
	From, Until   time.Duration // its life; Until is 0 unless it HasEnded
	HasEnded      bool
}

// maxExports is how many of one buffer's exports are remembered, in case a driver makes a new handle for each.
const maxExports = 64

// RememberExports has AllExports list those that end from now on too.
func (l *Ledger) RememberExports() { l.endedExports = []Export{} }

// AllExports returns those that have ended first, and then the others by token.
func (l *Ledger) AllExports() []Export {
	all := slices.Clone(l.endedExports)
	for _, token := range slices.Sorted(maps.Keys(l.exports)) {
		all = append(all, exportOf(l.exports[token], token))
	}
	return all
}

// KnowsExport reports whether a token's owner is in this trace, and live.
func (l *Ledger) KnowsExport(token uint64) bool { return l.exports[token] != nil }

// MarkOwnerFreed marks the object that an import has made as MemoryFreed, as its owner in another
// trace has freed it or ended. Owner is the stack to name. It does nothing if the object is gone.
func (l *Ledger) MarkOwnerFreed(imported *trace.Event, owner trace.ID, at time.Duration) {
	if !l.hasProcess(imported.Process) {
		return
	}
	p := l.Processes[imported.Process]
	if p.Exit != nil {
		return
	}
	o := p.account(imported.Kind).objects.get(imported.Handle)
	if o != nil && o.sharingOrZero().token == imported.Token && o.Condition == trace.Sound {
		o.setCondition(trace.MemoryFreed, owner, at)
	}
}

func exportOf(owner *Object, token uint64) Export {
	return Export{Token: token, Length: owner.Length, Stack: owner.Stack, From: owner.Time}
}

func (a *Account) export(e *trace.Event) {
	p := a.process
	o := a.objects.get(e.Handle)
	if e.Kind.Info().Overlaps == trace.BorrowedPeer {
		// The kind's objects are the imports. What is exported is an allocation of any kind.
		o = p.allocationAt(e.Address)
	}
	if o == nil {
		return
	}
	if e.Token != 0 && p.ledger.exports[e.Token] != o {
		o.addExport(e)
	}
	if e.Has(trace.FlagDescriptor) {
		p.openDescriptor(uint64(e.Descriptor), o, e)
	}
}

func (o *Object) addExport(e *trace.Event) {
	l := o.account.process.ledger
	s := o.ensureSharing()
	if len(s.exports) == maxExports {
		delete(l.exports, s.exports[0].Token)
		s.exports = slices.Delete(s.exports, 0, 1)
	}
	l.exports[e.Token] = o
	s.exports = append(s.exports, *e)
}

// resolveImport finds the owner of what an event imports, if that is in this trace. It returns
// the event with what only the owner knows: the length, the device and the sort of memory.
func (a *Account) resolveImport(e *trace.Event) (resolved *trace.Event, owner *Object) {
	owner = a.process.ledger.exports[e.Token]
	if owner == nil {
		if e.Length == 0 {
			a.UnknownSizes++
		}
		return e, nil
	}
	resolved = new(*e)
	resolved.Length = owner.Length
	resolved.Device = owner.Device
	resolved.Flags |= owner.Flags & trace.FlagHost
	return resolved, owner
}

// endExports is for an owner that lets go, or whose process ends. Its imports get the condition MemoryFreed.
func (o *Object) endExports(at time.Duration) {
	for _, imported := range o.dependents((*Object).isImported) {
		imported.loseBacking(o.Stack, at)
	}
	l := o.account.process.ledger
	for _, e := range o.sharingOrZero().exports {
		if l.exports[e.Token] != o {
			continue
		}
		delete(l.exports, e.Token)
		if l.endedExports != nil {
			ended := exportOf(o, e.Token)
			ended.Until = at
			ended.HasEnded = true
			l.endedExports = append(l.endedExports, ended)
		}
	}
}

func (o *Object) isImported() bool { return o.Has(trace.FlagImported) }
