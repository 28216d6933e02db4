package ebpf

import (
	"bytes"
	"errors"
	"slices"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/record/code"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/record/probes"
)

// checkUnpatched compares the instructions to be probed with the file. Removing a
// probe puts back the file's bytes, which would break whatever had changed it.
func checkUnpatched(memory proc.Memory, in code.Segment, plan *probes.Plan) error {
	for _, address := range plan.Addresses() {
		original, current, err := readInstruction(memory, in.Module, address, in.Bias)
		if err != nil {
			return err
		}
		if !isSameInstruction(original, current) {
			return errors.New("something has patched the instruction that would be probed")
		}
	}
	return nil
}

// readInstruction returns one as the file has it, and as many bytes from its place in a process.
func readInstruction(memory proc.Memory, m *code.Module, address, bias uint64) (original, current []byte, err error) {
	// Reading the file first also brings in the page, which some file systems won't do for a probe.
	original = entry.Instruction(m.ELF.ReadSome(address, entry.LongestInstruction))
	current = make([]byte, len(original))
	return original, current, memory.Read(address+bias, current)
}

// isSameInstruction allows for the breakpoint of another probe.
func isSameInstruction(original, current []byte) bool {
	if rest, isProbed := bytes.CutPrefix(current, []byte(entry.Breakpoint)); isProbed {
		return bytes.HasSuffix(original, rest)
	}
	return len(current) > 0 && bytes.Equal(current, original)
}

// hasBreakpoints reports whether all of a plan's are in a process's memory.
func hasBreakpoints(memory proc.Memory, in code.Segment, plan *probes.Plan) (bool, error) {
	for _, address := range plan.Addresses() {
		var first [len(entry.Breakpoint)]byte
		if err := memory.Read(address+in.Bias, first[:]); err != nil {
			return false, err
		}
		if string(first[:]) != entry.Breakpoint {
			return false, nil
		}
	}
	return true, nil
}

// isMapped reports whether a segment is still part of the process.
func isMapped(p *process, in code.Segment) bool {
	mappings, _ := p.Thread.Code()
	return slices.ContainsFunc(mappings, func(m proc.Mapping) bool {
		// Code that was moved to huge pages is anonymous, and has lost its probes.
		return in.Overlaps(m) && (m.Path == in.Module.Path || m.Inode == 0)
	})
}

// checkBreakpoints finds probes that have been overwritten or have dropped out.
func (pl *placer) checkBreakpoints(p *process) {
	if len(p.probes.placements) == 0 {
		return
	}
	memory := p.Thread.Memory()
	defer memory.Close()
	for _, t := range pl.wantedTargets(p) {
		placed := p.probes.placements[t.target]
		if placed == nil {
			continue
		}
		missing := placed.missingFrom(memory, t.segment)
		if len(missing) == 0 || !isMapped(p, t.segment) {
			placed.misses = 0
			continue
		}
		placed.misses++
		if placed.misses == 1 {
			continue // it can be a library that is just being unloaded
		}
		for _, plan := range missing {
			pl.noteUnwatched(p, t.target, plan.Probe(), "its breakpoint has disappeared")
		}
	}
}

// missingFrom returns the confirmed plans in a segment that are seen to lack a breakpoint now.
func (placed *placement) missingFrom(memory proc.Memory, in code.Segment) (missing []*probes.Plan) {
	for _, plan := range placed.confirmed {
		if !in.Contains(plan.Function.Address + in.Bias) {
			continue
		}
		if isSet, err := hasBreakpoints(memory, in, plan); err == nil && !isSet {
			missing = append(missing, plan)
		}
	}
	return missing
}
