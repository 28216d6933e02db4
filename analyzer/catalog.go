package analyzer

import (
	"encoding/binary"
	"path"
	"sync"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/symbolize/symbols"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// catalog has each distinct stack once. The ranks of a job have the same ones,
// so thousands of traces share their frames and what is known of them.
type catalog struct {
	mu     sync.Mutex
	debug  *symbols.Folders
	places map[string]*place      // by all that a trace says of them
	stacks map[string]*knownStack // by the numbers of their places
	key    []byte
}

// place is a location's frames: its function, and those that are inlined there.
type place struct {
	number uint64
	frames []Frame
}

type knownStack struct {
	frames []Frame
	infos  map[trace.Kind]*stackInfo
}

func newCatalog(debugDirs []string) *catalog {
	return &catalog{debug: symbols.NewFolders(debugDirs), places: map[string]*place{}, stacks: map[string]*knownStack{}}
}

func (c *catalog) stackOf(t *replayed, id trace.ID) *knownStack {
	c.mu.Lock()
	defer c.mu.Unlock()
	locations := t.Stacks[id].Locations
	places, key := make([]*place, len(locations)), make([]byte, 0, 128)
	for i, location := range locations {
		use := locationUse{location, i == 0}
		if places[i] = t.places[use]; places[i] == nil {
			places[i] = c.placeOf(t.Locations[location], t.Modules[t.Locations[location].Module], use.isProbed)
			t.places[use] = places[i]
		}
		key = binary.AppendUvarint(key, places[i].number)
	}
	known := c.stacks[string(key)]
	if known == nil {
		known = &knownStack{frames: framesOf(places), infos: map[trace.Kind]*stackInfo{}}
		c.stacks[string(key)] = known
	}
	return known
}

type locationUse struct {
	location trace.ID
	isProbed bool
}

func framesOf(places []*place) []Frame {
	// No real stack has this much inlined, and a small file must not stand for millions of frames.
	frames, most := make([]Frame, 0, len(places)), 256+4*len(places)
	for _, p := range places {
		if len(frames) > most {
			frames = append(frames, p.frames[len(p.frames)-1])
		} else {
			frames = append(frames, p.frames...)
		}
	}
	return frames
}

func (c *catalog) placeOf(location ledger.Location, module trace.Module, isProbed bool) *place {
	if table := c.debug.Table(module.BuildID); table != nil && (len(location.Lines) == 0 || location.Lines[0].Number == 0) {
		if lines := table.Lookup(location.Address); len(lines) > 0 && (len(location.Lines) == 0 || !isProbed) {
			location.Lines = lines
		}
	}
	c.key = appendTexts(binary.AppendUvarint(c.key[:0], location.Address), module.Name, module.Path, module.BuildID)
	for _, line := range location.Lines {
		c.key = appendTexts(binary.AppendUvarint(c.key, uint64(line.Number)), line.Function, line.File)
	}
	known := c.places[string(c.key)]
	if known == nil {
		known = &place{uint64(len(c.places)), framesAt(location, module)}
		c.places[string(c.key)] = known
	}
	return known
}

func appendTexts(key []byte, texts ...string) []byte {
	for _, text := range texts {
		key = append(binary.AppendUvarint(key, uint64(len(text))), text...)
	}
	return key
}

func framesAt(location ledger.Location, module trace.Module) []Frame {
	frames := make([]Frame, max(len(location.Lines), 1))
	for i := range frames {
		f := Frame{Module: module.Name, ModulePath: module.Path, BuildID: module.BuildID, Address: location.Address, Inlined: i < len(frames)-1}
		if i < len(location.Lines) {
			f.Function, f.FilePath, f.Line = location.Lines[i].Function, location.Lines[i].File, int(location.Lines[i].Number)
		}
		if f.FilePath != "" {
			f.File = path.Base(f.FilePath)
		}
		if library := libraryOf(f); library != nil {
			f.Library = library.Name
		}
		frames[i] = f
	}
	return frames
}

func (c *catalog) infoOf(stack *knownStack, kind trace.Kind) *stackInfo {
	c.mu.Lock()
	defer c.mu.Unlock()
	if stack.infos[kind] == nil {
		stack.infos[kind] = classify(kind, stack.frames)
	}
	return stack.infos[kind]
}
