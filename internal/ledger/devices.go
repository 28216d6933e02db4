package ledger

import (
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Closing a device frees the objects of its context. A job can open and close
// devices all the time, so that must not mean a search of all that it holds.

// members are the objects of a context. Those of a large one are not listed: finding them pays for the search.
type members struct {
	context uint64
	listed  table[*Object]
	isLarge bool
}

func (a *Account) membersOf(context uint64) *members {
	if a.recentContext == nil || a.recentContext.context != context {
		a.recentContext = a.inContext[context]
	}
	return a.recentContext
}

func (a *Account) joinContext(o *Object) {
	const smallContext, largeShare = 64, 16
	if o.Context == 0 || o.isAdopted {
		return
	}
	m := a.membersOf(o.Context)
	if m == nil {
		m = &members{context: o.Context}
		put(&a.inContext, o.Context, m)
	}
	if m.listed.count > max(smallContext, a.objects.count/largeShare) {
		m.listed, m.isLarge = table[*Object]{}, true
	} else if !m.isLarge {
		m.listed.add(o)
	}
}

func (a *Account) leaveContext(o *Object) {
	if m := a.membersOf(o.Context); m != nil && !m.isLarge && !o.isAdopted {
		m.listed.remove(o.Handle)
	}
}

func (a *Account) closeDevice(e *trace.Event) {
	maps.DeleteFunc(a.views, func(_ uint64, view *trace.Event) bool { return view.Context == e.Context })
	candidates := a.objects.all
	if m := a.inContext[e.Context]; m != nil && !m.isLarge {
		candidates = m.listed.all
	} else if m == nil && e.Context != 0 {
		return
	}
	objects := selected(candidates, func(o *Object) bool { return o.Context == e.Context })
	delete(a.inContext, e.Context)
	a.recentContext = nil
	for _, o := range objects {
		if o.Time <= e.Time-e.Duration {
			o.removeImplicitly(e)
		} else {
			a.joinContext(o) // of the next device, which got the same address
		}
	}
}

// findByKey finds a region in any process. Only imports need that, so the first makes the index.
func (l *Ledger) findByKey(key Key) *Object {
	if l.byKey == nil {
		l.byKey = map[Key]*Object{}
		var regions []*Object
		for _, p := range l.Processes[1:] {
			if a := p.Accounts[trace.KindMR]; a != nil {
				regions = slices.AppendSeq(regions, a.Objects())
			}
		}
		// The newest stays, as the keys of a process that has ended are given out again.
		slices.SortFunc(regions, oldestFirst)
		for _, o := range regions {
			l.addKey(o)
		}
	}
	return l.byKey[key]
}

func (l *Ledger) addKey(o *Object) {
	if l.byKey != nil && o.Kind == trace.KindMR {
		l.byKey[o.Key()] = o
	}
}

func (l *Ledger) removeKey(o *Object) {
	if l.byKey != nil && l.byKey[o.Key()] == o {
		delete(l.byKey, o.Key())
	}
}
