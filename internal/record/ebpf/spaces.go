package ebpf

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/host/privilege"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/code"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// spaces keeps each process's Space as it was at the record that is being handled,
// and closes the modules that are in none.
type spaces struct {
	recorder  *record.Recorder
	processes *processTable
	modules   *code.Modules
	stacks    *code.Stacks
	targets   *targets
	placer    *placer
	waits     *waits
	catchUp   func()
}

// codeState is what spaces keeps for a process, beside its Space.
type codeState struct {
	missed   code.Space // with no modules: code that was gone before it could be read
	unmapped code.Space // what dropUnmapped is about to drop
	tidySize int        // the number of segments after the last dropUnmapped
	loaded   map[*code.Module]bool
}

// readMissing adds the code that /proc shows where the records have told of none.
// Elsewhere they know better, as /proc can be ahead of the calls that are still in the ring.
func (s *spaces) readMissing(p *process) {
	s.read(p, func(m proc.Mapping) bool { return !p.Space.Overlaps(m) && !p.code.missed.Overlaps(m) })
}

// readAll takes /proc's word for all the code that it shows.
func (s *spaces) readAll(p *process) { s.read(p, func(proc.Mapping) bool { return true }) }

func (s *spaces) read(p *process, isWanted func(proc.Mapping) bool) {
	mappings, _ := p.Thread.Code()
	for _, mapping := range mappings {
		if isWanted(mapping) {
			p.Space.Map(s.open(p, mapping), mapping.Start, mapping.End, mapping.Offset)
		}
	}
	p.stacks.reset()
}

// open returns nil for a mapping that is no module, or can't be read.
func (s *spaces) open(p *process, mapping proc.Mapping) *code.Module {
	m, err := s.modules.Open(p.Thread, mapping)
	if errors.Is(err, os.ErrPermission) && privilege.IsRoot() {
		m, err = s.modules.OpenAsOwner(p.Thread, mapping)
	}
	if err == nil {
		return m
	}
	reason := fmt.Sprintf("%s could not be read, so any calls into it went unseen (%v)", mapping.Path, rootCause(err))
	if errors.Is(err, unix.EACCES) {
		reason += "; if it is on a container's FUSE mount, put `mrtrace run` inside the container"
	}
	s.recorder.NoteGap(p.ID, trace.Gap{Reason: reason})
	return m
}

// addMapping enters the code that a record tells of.
func (s *spaces) addMapping(p *process, r *bpf.CodeMapped) {
	m, isKnown := s.moduleOf(p, r)
	if !r.Held && m != nil && m.ModifiedWithin(bpf.Now()-r.Time) { // it only has the same inode number
		m = nil
		isKnown = false
	}
	end := r.Address + r.Length
	mapped := proc.Mapping{Start: r.Address, End: end}
	if p.Space.Overlaps(mapped) || p.code.missed.Overlaps(mapped) {
		s.processes.shared.AnnounceCodeGoes(&p.Process, s.recorder.Since(r.Time))
	}
	p.code.missed.Unmap(r.Address, end)
	if !isKnown {
		p.code.missed = append(p.code.missed, code.Segment{Start: r.Address, End: end})
	}
	if !isKnown && !s.waits.wouldHaveWaited(p, r.Time) {
		const reason = "it loaded code that was gone before mrtrace could look, so any calls into that went unseen"
		s.recorder.NoteGap(p.ID, trace.Gap{Reason: reason})
	}
	p.Space.Map(m, r.Address, end, r.Offset)
	p.code.unmapped = slices.DeleteFunc(p.code.unmapped, func(in code.Segment) bool { return in.Module == m })
	p.stacks.reset()
	s.countLoad(p, m, r)
}

// moduleOf finds the file of a record. A thread that was not held may have
// ended since, or unmapped the file and mapped another in its place.
func (s *spaces) moduleOf(p *process, r *bpf.CodeMapped) (m *code.Module, isKnown bool) {
	known := s.modules.ByInode(r.Inode)
	// Reading a process's mappings holds up its next mmap.
	if isReload := known != nil && p.code.loaded[known]; isReload && !r.Held && s.modules.IsUnchanged(known) {
		return known, true
	}
	mappings, _ := p.Thread.Code()
	i := slices.IndexFunc(mappings, func(m proc.Mapping) bool { return m.Start <= r.Address && r.Address < m.End })
	if i < 0 {
		return known, known != nil
	}
	mapping := mappings[i]
	if mapping.Inode == r.Inode || r.Held {
		m = s.open(p, mapping)
		if wasJustReplaced := m != nil && !m.IsAt(mapping); wasJustReplaced && known != nil {
			return known, true
		}
		return m, true
	}
	// Overlay file systems can show another inode number in /proc.
	if known == nil && mapping.Offset == r.Offset && mapping.Start == r.Address {
		m = s.open(p, mapping)
		if m == nil || m.StatInode == r.Inode {
			return m, true
		}
	}
	return known, known != nil
}

// countLoad records how many files a process has loaded, when that changes.
func (s *spaces) countLoad(p *process, m *code.Module, r *bpf.CodeMapped) {
	if p.code.loaded[m] {
		return
	}
	if p.code.loaded == nil {
		p.code.loaded = map[*code.Module]bool{}
	}
	p.code.loaded[m] = true
	s.recorder.WriteSample(&trace.Sample{Time: s.recorder.Since(r.Time), Process: p.ID, Readings: []trace.Reading{
		{Metric: trace.MetricCodeFiles, Value: int64(len(p.code.loaded))},
	}})
}

// dropUnmapped takes out of an address space that keeps growing what the process has unmapped.
func (s *spaces) dropUnmapped(p *process) {
	const toleratedGrowth = 64
	if len(p.Space) < p.code.tidySize+toleratedGrowth {
		return
	}
	mappings, err := p.Thread.Code()
	p.code.unmapped = slices.DeleteFunc(slices.Clone(p.Space), func(in code.Segment) bool {
		return err != nil || slices.ContainsFunc(mappings, in.Overlaps)
	})
	// The calls that were made in them come first. One that has been mapped again by then stays.
	noticed := s.recorder.Now()
	s.catchUp()
	if len(p.code.unmapped) > 0 {
		s.processes.shared.AnnounceCodeGoes(&p.Process, noticed)
	}
	p.Space = slices.DeleteFunc(p.Space, func(in code.Segment) bool { return slices.Contains(p.code.unmapped, in) })
	p.code.unmapped = nil
	p.code.tidySize = len(p.Space)
}

// closeIdleIfMany bounds the open files of a job that loads them faster than the checker comes by.
func (s *spaces) closeIdleIfMany() {
	if s.modules.HasManyNew() {
		s.closeIdle()
	}
}

// closeIdle closes modules that no process maps, or has probes on.
func (s *spaces) closeIdle() {
	inUse := map[*code.Module]bool{}
	for p := range s.processes.all() {
		for _, in := range p.Space {
			inUse[in.Module] = true
		}
		for t := range p.probes.placements {
			inUse[t.module] = true
		}
	}
	for t := range s.placer.shared {
		inUse[t.module] = true
	}
	s.modules.CloseIdle(inUse, func(m *code.Module) bool {
		isReleased := s.stacks.Release(m)
		if isReleased {
			s.targets.forget(m)
		}
		return isReleased
	})
}
