package stacks

import (
	"encoding/binary"
	"strconv"
	"sync"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/symbolize/symbols"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Catalog has each distinct stack once. The ranks of a job have the same ones, so thousands of
// traces share their frames and what is known of them. Its tables may be used side by side.
type Catalog struct {
	mu      sync.Mutex
	debug   *symbols.Folders
	mine    []Pattern
	places  map[string]*place // by all that a trace says of them
	entries map[string]*Entry // by the numbers of their places
	key     []byte            // scratch space for the keys of places
}

// Entry is a stack in a catalog. It means the same in every table of that catalog.
type Entry struct {
	frames []Frame
	// callee is what the innermost place that names one calls, and caller the index of its first frame.
	callee string
	caller int
	infos  map[trace.Kind]*Info
}

// place is a location's frames: its function, and those that are inlined there.
type place struct {
	number uint64
	frames []Frame
	callee string // as in trace.Location
}

// NewCatalog returns an empty catalog. For a location that has no name or no line,
// it looks for a file with the module's build ID under debugDirs. What matches one of mine is the user's code.
func NewCatalog(debugDirs []string, mine ...Pattern) *Catalog {
	return &Catalog{
		debug:   symbols.NewFolders(debugDirs),
		mine:    mine,
		places:  map[string]*place{},
		entries: map[string]*Entry{},
	}
}

// entryOf returns the entry of the stack that goes through some places. The caller holds the lock.
func (c *Catalog) entryOf(places []*place) *Entry {
	key := make([]byte, 0, 128)
	for _, p := range places {
		key = binary.AppendUvarint(key, p.number)
	}
	entry := c.entries[string(key)]
	if entry == nil {
		entry = newEntry(places)
		c.entries[string(key)] = entry
	}
	return entry
}

func newEntry(places []*place) *Entry {
	// No real stack has this much inlined, and a small file must not stand for millions of frames.
	mostFrames := 256 + 4*len(places)
	e := &Entry{frames: make([]Frame, 0, len(places)), infos: map[trace.Kind]*Info{}}
	for _, p := range places {
		if p.callee != "" && e.callee == "" {
			e.callee, e.caller = p.callee, len(e.frames)
		}
		if len(e.frames) > mostFrames {
			e.frames = append(e.frames, p.frames[len(p.frames)-1])
		} else {
			e.frames = append(e.frames, p.frames...)
		}
	}
	return e
}

// placeOf returns the place of a location. The caller holds the lock.
func (c *Catalog) placeOf(s source, isProbed bool) *place {
	s.Lines = c.bestLines(s.Location, s.module, isProbed)
	c.key = binary.AppendUvarint(c.key[:0], s.Address)
	c.key = appendTexts(c.key, s.module.Name, s.module.Path, s.module.BuildID, s.module.Version, s.Callee)
	c.key = strconv.AppendBool(strconv.AppendBool(c.key, s.IsPython), s.module.IsInstalled)
	for _, line := range s.Lines {
		c.key = binary.AppendUvarint(c.key, uint64(line.Number))
		c.key = appendTexts(c.key, line.Function, line.File)
		c.key = strconv.AppendBool(c.key, s.isInstalled(line.File))
	}
	known := c.places[string(c.key)]
	if known == nil {
		known = &place{number: uint64(len(c.places)), frames: s.frames(c.mine), callee: s.Callee}
		c.places[string(c.key)] = known
	}
	return known
}

// bestLines takes from a debug file what the trace lacks. A probed function keeps the name that it was probed by.
func (c *Catalog) bestLines(location ledger.Location, module trace.Module, isProbed bool) []trace.Line {
	isNamed := len(location.Lines) > 0
	if location.IsPython || isNamed && (isProbed || location.Lines[0].Number != 0) {
		return location.Lines
	}
	table := c.debug.Table(module.BuildID)
	if table == nil {
		return location.Lines
	}
	if lines := table.Lookup(location.Address); len(lines) > 0 {
		return lines
	}
	return location.Lines
}

func appendTexts(key []byte, texts ...string) []byte {
	for _, text := range texts {
		key = binary.AppendUvarint(key, uint64(len(text)))
		key = append(key, text...)
	}
	return key
}

func (c *Catalog) infoOf(entry *Entry, kind trace.Kind) *Info {
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry.infos[kind] == nil {
		entry.infos[kind] = Classify(kind, entry.frames)
		entry.infos[kind].nameCall(entry.callee, entry.caller)
	}
	return entry.infos[kind]
}
