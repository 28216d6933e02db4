package stacks

import (
	"encoding/binary"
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
	places  map[string]*place // by all that a trace says of them
	entries map[string]*Entry // by the numbers of their places
	key     []byte            // scratch space for the keys of places
}

// Entry is a stack in a catalog. It means the same in every table of that catalog.
type Entry struct {
	frames []Frame
	infos  map[trace.Kind]*Info
}

// place is a location's frames: its function, and those that are inlined there.
type place struct {
	number uint64
	frames []Frame
}

// NewCatalog returns an empty catalog. For a location that has no name or no line,
// it looks for a file with the module's build ID under debugDirs.
func NewCatalog(debugDirs []string) *Catalog {
	return &Catalog{
		debug:   symbols.NewFolders(debugDirs),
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
		entry = &Entry{frames: framesOf(places), infos: map[trace.Kind]*Info{}}
		c.entries[string(key)] = entry
	}
	return entry
}

func framesOf(places []*place) []Frame {
	// No real stack has this much inlined, and a small file must not stand for millions of frames.
	mostFrames := 256 + 4*len(places)
	frames := make([]Frame, 0, len(places))
	for _, p := range places {
		if len(frames) > mostFrames {
			frames = append(frames, p.frames[len(p.frames)-1])
		} else {
			frames = append(frames, p.frames...)
		}
	}
	return frames
}

// placeOf returns the place of a location. The caller holds the lock.
func (c *Catalog) placeOf(location ledger.Location, module trace.Module, isProbed bool) *place {
	location.Lines = c.bestLines(location, module, isProbed)
	c.key = binary.AppendUvarint(c.key[:0], location.Address)
	c.key = appendTexts(c.key, module.Name, module.Path, module.BuildID)
	for _, line := range location.Lines {
		c.key = binary.AppendUvarint(c.key, uint64(line.Number))
		c.key = appendTexts(c.key, line.Function, line.File)
	}
	known := c.places[string(c.key)]
	if known == nil {
		known = &place{number: uint64(len(c.places)), frames: framesAt(location, module)}
		c.places[string(c.key)] = known
	}
	return known
}

// bestLines takes from a debug file what the trace lacks. A probed function keeps the name that it was probed by.
func (c *Catalog) bestLines(location ledger.Location, module trace.Module, isProbed bool) []trace.Line {
	isNamed := len(location.Lines) > 0
	if isNamed && (isProbed || location.Lines[0].Number != 0) {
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
	}
	return entry.infos[kind]
}
