package stacks

import (
	"slices"
	"strings"
	"sync"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Stack is a stack of one trace, as seen for one kind of memory.
type Stack struct {
	*Info
	ID  trace.ID // its number in the trace, or 0 for None
	End trace.StackEnd
}

// None is the stack of what has none, such as an object that is older than the trace.
var None = &Stack{Info: Classify(0, []Frame{})}

// BlamedAt returns the stack with another of the user's frames as its Site.
func (s *Stack) BlamedAt(site int) *Stack {
	info := *s.Info
	info.Site = site
	return &Stack{Info: &info, ID: s.ID, End: s.End}
}

// Table resolves the stack numbers of one trace. Names can come long after their stacks, so
// ask it only once the trace has been read. It is not safe for concurrent use.
type Table struct {
	catalog     *Catalog
	ledger      *ledger.Ledger
	places      map[locationUse]*place
	entries     map[trace.ID]*Entry
	resolved    map[stackOfKind]*Stack
	lastAdopted trace.ID
	prefixes    func() []string // as in source
}

type locationUse struct {
	location trace.ID
	isProbed bool
}

type stackOfKind struct {
	kind  uint32 // as a byte it would leave padding, which slows hashing
	stack trace.ID
}

// NewTable returns the table of the trace that a ledger is filled from.
func (c *Catalog) NewTable(l *ledger.Ledger) *Table {
	return &Table{
		catalog:  c,
		ledger:   l,
		places:   map[locationUse]*place{},
		entries:  map[trace.ID]*Entry{},
		resolved: map[stackOfKind]*Stack{},
		prefixes: sync.OnceValue(func() []string { return prefixesOf(l.Modules) }),
	}
}

func prefixesOf(modules []trace.Module) (prefixes []string) {
	const most = 256
	for _, m := range modules {
		end := max(strings.Index(m.Path, "/lib/"), strings.Index(m.Path, "/lib64/"))
		if m.IsInstalled && end > 0 && len(prefixes) < most && !slices.Contains(prefixes, m.Path[:end+1]) {
			prefixes = append(prefixes, m.Path[:end+1])
		}
	}
	return prefixes
}

// Resolve returns a stack, with what it says about a kind of memory.
func (t *Table) Resolve(kind trace.Kind, id trace.ID) *Stack {
	if id == 0 {
		return None
	}
	key := stackOfKind{uint32(kind), id}
	if stack := t.resolved[key]; stack != nil {
		return stack
	}
	stack := &Stack{Info: t.catalog.infoOf(t.Entry(id), kind), ID: id}
	if isAdopted := uint64(id) >= uint64(len(t.ledger.Stacks)); !isAdopted {
		stack.End = t.ledger.Stacks[id].End
	}
	t.resolved[key] = stack
	return stack
}

// Entry returns a stack in the form that another trace's table can adopt.
func (t *Table) Entry(id trace.ID) *Entry {
	if entry := t.entries[id]; entry != nil {
		return entry
	}
	t.catalog.mu.Lock()
	defer t.catalog.mu.Unlock()
	locations := t.ledger.Stacks[id].Locations
	places := make([]*place, len(locations))
	for i, location := range locations {
		places[i] = t.placeOf(locationUse{location: location, isProbed: i == 0})
	}
	t.entries[id] = t.catalog.entryOf(places)
	return t.entries[id]
}

// Adopt gives a stack of another trace a number in this one. The numbers
// count down from the far end, where the trace has none.
func (t *Table) Adopt(entry *Entry) trace.ID {
	t.lastAdopted--
	t.entries[t.lastAdopted] = entry
	return t.lastAdopted
}

// placeOf needs the catalog's lock.
func (t *Table) placeOf(use locationUse) *place {
	known := t.places[use]
	if known == nil {
		location := t.ledger.Locations[use.location]
		known = t.catalog.placeOf(source{location, t.ledger.Modules[location.Module], t.prefixes()}, use.isProbed)
		t.places[use] = known
	}
	return known
}
