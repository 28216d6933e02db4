package ebpf

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/job/guardian"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// placement is the probes on one module in one process. The kernel puts them
// back by itself when the module is loaded again.
type placement struct {
	probes    bpf.Probes
	confirmed []*probes.Plan
	suspects  int // checks in a row that found a breakpoint missing
}

// occasion is the record that made probes necessary. It is empty at an attach.
type occasion struct {
	bpf.Header
	what string
}

func (o occasion) stillHeld() bool { return o.Held && bpf.Now()-o.Time < guardian.Patience }

// placeProbes probes each of a process's modules that has no probes yet.
func (s *Session) placeProbes(p *process, why occasion) {
	for _, segment := range p.space {
		if segment.module.errnoSlot != 0 {
			p.errnoSlot = segment.module.errnoSlot + segment.bias
		}
	}
	// If the process has gone, its pid may be that of one that was not selected.
	alive := s.programs.Follows(p.pid)
	if alive && s.programs.Describe(p.pid, int(p.anchor), p.errnoSlot) == nil && !s.programs.Follows(p.pid) {
		s.programs.Forget(p.pid)
	}
	if p.borrows && s.programs.ProbesServeSharers() {
		return
	}
	for _, segment := range s.probedSegments(p) {
		m := segment.module
		if m.problem != nil {
			s.noteGap(p, trace.Gap{Reason: fmt.Sprintf("%s could not be searched for functions to probe (%v)", m.path, m.problem)})
		}
		if len(m.matches) == 0 || p.placements[m] != nil {
			continue
		}
		if why.stillHeld() && !isMapped(p, segment) {
			continue // it has been unloaded
		}
		p.placements[m] = &placement{}
		if alive {
			s.probeModule(p, segment)
		}
		if m.isAllocator {
			s.openHeapWindow(p)
		} else if why.what != "" && !why.stillHeld() {
			s.noteLateProbes(p, m, why.what, bpf.Now()-why.Time)
		}
	}
}

func (s *Session) noteLateProbes(p *process, m *module, what string, delay time.Duration) {
	for _, kind := range kindsOf(m) {
		s.noteGap(p, trace.Gap{Kind: kind, Duration: delay, Reason: fmt.Sprintf("calls into %s went unseen just after %s", m.name, what)})
	}
	s.adoptRegions(p)
}

func kindsOf(m *module) (kinds []trace.Kind) {
	for _, match := range m.matches {
		kinds = append(kinds, match.Probe().Kinds()...)
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

func (s *Session) returnProbesFor(p *process) entry.ReturnProbes {
	switch {
	case !s.avoidReturnProbes:
		return entry.Prefer
	case proc.UnderSeccomp(p.pid):
		return entry.Forbid
	}
	return entry.Avoid
}

func (s *Session) probeModule(p *process, in segment) {
	m, placed := in.module, p.placements[in.module]
	for _, kind := range kindsOf(m) {
		if !m.isAllocator || s.heapIsOpen {
			s.Write(&trace.Library{Time: s.now(), Process: p.id, Module: moduleID(s.Recorder, m), Kind: kind})
		}
	}
	p.returnProbes = s.returnProbesFor(p)
	plans, problems := m.plansFor(p.returnProbes), map[*probes.Plan]error{}
	memory := p.anchor.Memory()
	defer memory.Close()
	var safe []*probes.Plan
	var functions []bpf.Function
	for i := range plans {
		plan := &plans[i]
		if problems[plan] = cmp.Or(plan.Err, checkCode(memory, in, plan)); problems[plan] == nil {
			safe, functions = append(safe, plan), append(functions, inFileOffsets(m, plan))
		}
	}
	var errs []error
	placed.probes, errs = s.programs.Place(m.contents, functions, p.pid, int(p.anchor))
	for i, plan := range safe {
		if errs[i] != nil {
			problems[plan] = errs[i]
		} else if hasGone, err := lacksBreakpoint(memory, in, plan); hasGone || err != nil {
			problems[plan] = errors.New("the kernel accepted the probe but set no breakpoint")
		} else {
			placed.confirmed = append(placed.confirmed, plan)
		}
	}
	// It is no gap if the process or the library went while the probes were going in.
	if len(placed.confirmed) == len(plans) || !isMapped(p, in) {
		return
	}
	for i := range plans {
		if plan := &plans[i]; problems[plan] != nil {
			s.noteUnwatched(p, m, plan.Probe(), rootCause(problems[plan]).Error())
		}
	}
}

func inFileOffsets(m *module, plan *probes.Plan) bpf.Function {
	f := bpf.Function{Row: plan.Row, Entries: slices.Clone(plan.Entries), Exits: slices.Clone(plan.Exits)}
	for i := range f.Entries {
		f.Entries[i].Address, _ = m.elf.Offset(f.Entries[i].Address)
	}
	for i := range f.Exits {
		f.Exits[i].Address, _ = m.elf.Offset(f.Exits[i].Address)
	}
	return f
}

func (s *Session) noteUnwatched(p *process, m *module, probe *probes.Probe, why string) {
	if m.isAllocator && p.mallocs != nil { // a sample with a function missing would mislead
		p.mallocs.lost.Sampled = -1
	}
	if m.isAllocator && !s.heapIsOpen {
		return
	}
	for _, kind := range probe.Kinds() {
		s.noteGap(p, trace.Gap{
			Kind: kind, HidesReleases: probe.Releases(), Reason: fmt.Sprintf("%s in %s is not watched: %s", probe.Symbol, m.name, why),
		})
	}
}

// checkCode compares the instructions to be probed with the file. Removing a
// probe puts back the file's byte, which would break whatever had changed it.
func checkCode(memory proc.Memory, in segment, plan *probes.Plan) error {
	for _, address := range plan.Addresses() {
		// Reading the file first also brings in the page, which some file systems won't do for a probe.
		original := entry.Instruction(in.module.elf.ReadSome(address, entry.LongestInstruction))
		now := make([]byte, len(original))
		if err := memory.Read(address+in.bias, now); err != nil {
			return err
		}
		if len(now) == 0 || now[0] != original[0] && now[0] != entry.Breakpoint || !bytes.Equal(now[1:], original[1:]) {
			return errors.New("something has patched the instruction that would be probed")
		}
	}
	return nil
}

func lacksBreakpoint(memory proc.Memory, in segment, plan *probes.Plan) (bool, error) {
	for _, address := range plan.Addresses() {
		var code [1]byte
		if err := memory.Read(address+in.bias, code[:]); err != nil || code[0] != entry.Breakpoint {
			return err == nil, err
		}
	}
	return false, nil
}

// restricted takes the return probes out of a process that has just come under seccomp.
func (s *Session) restricted(h bpf.Header) {
	p := s.processes[h.PID]
	if p == nil || p.returnProbes != entry.Avoid {
		return
	}
	old := p.placements
	p.placements = map[*module]*placement{}
	s.placeProbes(p, occasion{h, "it came under seccomp"})
	for _, placed := range old {
		s.programs.RemoveNow(placed.probes)
	}
}

// isMapped reports whether a segment is still part of the process.
func isMapped(p *process, in segment) bool {
	mappings, _ := p.anchor.Code()
	return slices.ContainsFunc(mappings, func(m proc.Mapping) bool {
		// Code that was moved to huge pages is anonymous, and has lost its probes.
		return m.Start < in.end && in.start < m.End && (m.Path == in.module.path || m.Inode == 0)
	})
}

func (s *Session) removeProbes(p *process) { s.remove(p.placements) }

func (s *Session) remove(placements map[*module]*placement) {
	for _, placed := range placements {
		s.programs.Remove(placed.probes)
	}
	clear(placements)
}

// anchorExited ties the probes to another thread. The old ones go last, so
// that a thread that is held as it exits leaves no gap.
func (s *Session) anchorExited(h bpf.Header) {
	p := s.processes[h.PID]
	if p == nil || int(p.anchor) != h.TID {
		return
	}
	tasks := slices.DeleteFunc(proc.LiveTasks(p.pid), func(task proc.Task) bool { return task == p.anchor })
	if len(tasks) == 0 {
		return
	}
	old := p.placements
	p.anchor, p.placements = tasks[0], map[*module]*placement{}
	s.placeProbes(p, occasion{h, "the thread that its probes were tied to ended"})
	s.remove(old)
}

// checkBreakpoints finds probes that have been overwritten or have dropped out.
func (s *Session) checkBreakpoints(p *process) {
	if len(p.placements) == 0 {
		return
	}
	memory := p.anchor.Memory()
	defer memory.Close()
	for _, in := range s.probedSegments(p) {
		placed := p.placements[in.module]
		if placed == nil {
			continue
		}
		missing := slices.DeleteFunc(slices.Clone(placed.confirmed), func(plan *probes.Plan) bool {
			if address := plan.Function.Address + in.bias; address < in.start || address >= in.end {
				return true
			}
			hasGone, _ := lacksBreakpoint(memory, in, plan)
			return !hasGone
		})
		// One miss can be a library that is just being unloaded.
		if len(missing) == 0 || !isMapped(p, in) {
			placed.suspects = 0
		} else if placed.suspects++; placed.suspects > 1 {
			for _, plan := range missing {
				s.noteUnwatched(p, in.module, plan.Probe(), "its breakpoint has disappeared")
			}
		}
	}
}

// rootCause leaves out the paths and numbers that would make equal problems look different.
func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
