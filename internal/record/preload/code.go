package preload

import (
	"errors"
	"hash/fnv"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/code"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Where the tracker does not follow a process's code, the library's notes say where each file was, and
// /proc leads to the file. By then another can have taken its place, so the note's fingerprint decides.

// maxSegments bounds the files that one process can have the tracer keep open.
const maxSegments = 2048

// files opens the code of all processes.
type files struct {
	session *record.Session
	owner   *launch.User // with whose rights
	// byFingerprint has those with a build ID, which can be recognised after they were unloaded.
	byFingerprint map[uint64]*code.Module
	// kinds has those that each module has functions for, as far as that was asked.
	kinds map[*code.Module][]trace.Kind
}

func newFiles(session *record.Session, owner *launch.User) *files {
	return &files{
		session: session, owner: owner, byFingerprint: map[uint64]*code.Module{},
		kinds: map[*code.Module][]trace.Kind{},
	}
}

func (f *files) open(task proc.Task, mapping proc.Mapping) *code.Module {
	return f.session.OpenModule(f.owner, task, mapping)
}

// find returns the file of a note, or nil.
func (f *files) find(note fileNote, task proc.Task, mappings func() []proc.Mapping) *code.Module {
	if m := f.byFingerprint[note.fingerprint]; m != nil {
		return m
	}
	i := slices.IndexFunc(mappings(), note.segment().Overlaps)
	if i < 0 {
		return nil
	}
	mapping := mappings()[i]
	m := f.open(task, mapping)
	if m == nil {
		return nil
	}
	if m.File == nil || note.fingerprint == 0 {
		bias, _ := m.ELF.Bias(mapping.Start, mapping.End-mapping.Start, mapping.Offset)
		if bias != note.bias {
			return nil
		}
		return m
	}
	fingerprint := fingerprintOf(m)
	if m.ELF.BuildID() != "" {
		f.byFingerprint[fingerprint] = m
	}
	if fingerprint != note.fingerprint {
		return nil
	}
	return m
}

func fingerprintOf(m *code.Module) uint64 {
	hash := fnv.New64a()
	_, _ = io.Copy(hash, io.NewSectionReader(m.File, 0, fingerprintedBytes))
	return hash.Sum64()
}

// closeIdle closes the files that no process has, as a tracker that follows code does.
func (f *files) closeIdle() {
	inUse := map[*code.Module]bool{}
	for p := range f.session.Processes.All() {
		for _, segment := range p.Space {
			inUse[segment.Module] = true
		}
	}
	f.session.Modules.CloseIdle(inUse, f.session.Stacks.Release)
	maps.DeleteFunc(f.byFingerprint, func(_ uint64, m *code.Module) bool { return m.File == nil })
}

func (n fileNote) segment() code.Segment {
	return code.Segment{Start: n.start, End: n.end, Bias: n.bias}
}

// codeFinder keeps one process's Space. A file that can't be found has a segment with no module.
type codeFinder struct {
	files   *files
	process *record.Process
	notes   *[noteCount]fileNote
	// beforeChange is called before addresses of the Space change their meaning.
	beforeChange func()

	version uint32 // of the latest note that was read

	// These are of the present pass.
	notesRead    int
	hasRecovered bool
	mappings     func() []proc.Mapping // of code; it reads /proc once
}

func (c *codeFinder) startPass() {
	c.notesRead = 0
	c.hasRecovered = false
	c.mappings = sync.OnceValue(func() []proc.Mapping {
		mappings, _ := mappingsOf(c.process.PID, func(permissions string) bool { return permissions[2] == 'x' })
		return mappings
	})
}

// enterAt adds the file that is mapped at an address now.
func (c *codeFinder) enterAt(address uint64) {
	for _, m := range c.mappings() {
		if m.Start <= address && address < m.End {
			c.process.Space.Map(c.files.open(c.process.Thread, m), m.Start, m.End, m.Offset)
		}
	}
}

// catchUp reads the notes up to a version.
func (c *codeFinder) catchUp(version uint32) {
	first := uint64(c.version) + 1
	last := uint64(version)
	if left := uint64(noteCount - c.notesRead); last >= first+left { // more than a pass can find intact
		c.startAgain()
		first = last + 1 - left
	}
	for next := first; next <= last; next++ {
		slot := &c.notes[next%noteCount]
		note := *slot
		if note.version != next || atomic.LoadUint64(&slot.version) != next {
			c.startAgain()
			continue
		}
		c.notesRead++
		segment := note.segment()
		segment.Module = c.files.find(note, c.process.Thread, c.mappings)
		c.enter(segment)
	}
	c.version = max(c.version, version)
}

func (c *codeFinder) enter(segment code.Segment) {
	space := &c.process.Space
	if segment.Module == nil {
		segment.Bias = 0
	}
	if segment.Start >= segment.End || slices.Contains(*space, segment) {
		return
	}
	if space.Overlaps(proc.Mapping{Start: segment.Start, End: segment.End}) {
		c.beforeChange()
		space.Unmap(segment.Start, segment.End)
	}
	if len(*space) < maxSegments {
		*space = append(*space, segment)
	}
}

// startAgain is for when notes were overwritten before they were read. It takes the word of /proc, but
// for the places of the latest notes, where files come and go. It does that once in a pass.
func (c *codeFinder) startAgain() {
	if c.hasRecovered {
		return
	}
	c.hasRecovered = true
	c.beforeChange()
	c.process.Space = nil
	mappings := c.mappings()
	for _, m := range mappings[:min(len(mappings), maxSegments)] {
		isUnsteady := slices.ContainsFunc(c.notes[:], func(n fileNote) bool { return n.segment().Overlaps(m) })
		if isUnsteady {
			c.enter(code.Segment{Start: m.Start, End: m.End})
		} else {
			c.process.Space.Map(c.files.open(c.process.Thread, m), m.Start, m.End, m.Offset)
		}
	}
}

// mappingsOf also serves a process whose first thread has ended.
func mappingsOf(pid int, wanted func(permissions string) bool) ([]proc.Mapping, error) {
	mappings, err := proc.Task(pid).Mappings(wanted)
	if errors.Is(err, proc.ErrGone) {
		if threads := proc.LiveTasks(pid); len(threads) > 0 {
			return threads[0].Mappings(wanted)
		}
	}
	return mappings, err
}
