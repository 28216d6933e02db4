package ebpf

import (
	"bytes"
	"slices"

	"github.com/prometheus/procfs"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/job/guardian"
	"github.com/mrtrace/mrtrace/internal/record/code"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// debuggers keeps probes out of the processes that a debugger has. One that breaks on a probed instruction takes the
// probe's breakpoint for the program's code, and writes it back when no probe is there to answer it.
type debuggers struct {
	placer    *placer
	processes *processTable

	isLookDue bool
}

// setNoBreakpoints are the names of programs that use ptrace only to look.
var setNoBreakpoints = []string{guardian.Name, "strace", "py-spy", "eu-stack"}

// isDebugged takes any other for a debugger, but for a copy of the process itself, as LeakSanitizer makes.
func isDebugged(task proc.Task) bool {
	tracer := task.Tracer()
	return tracer != 0 && tracer.Name() != task.Name() && !slices.Contains(setNoBreakpoints, tracer.Name())
}

// debuggedOnMachine lists all the debugged processes that mrtrace can see.
func debuggedOnMachine() (debugged []proc.Task) {
	all, _ := procfs.AllProcs()
	for _, process := range all {
		if task := proc.Task(process.PID); isDebugged(task) {
			debugged = append(debugged, task)
		}
	}
	return debugged
}

// isUnderADebugger reports whether a debugger may have breakpoints in a file, which shared probes would undo.
func isUnderADebugger(m *code.Module) bool {
	return slices.ContainsFunc(debuggedOnMachine(), func(task proc.Task) bool {
		mappings, _ := task.Code()
		return slices.ContainsFunc(mappings, m.IsAt)
	})
}

// attached is for when a program of some name has begun to use ptrace.
func (d *debuggers) attached(name string) {
	if !slices.Contains(setNoBreakpoints, name) {
		d.lookSoon()
	}
}

func (d *debuggers) lookSoon() { d.isLookDue = true }

func (d *debuggers) lookIfDue() {
	if !d.isLookDue {
		return
	}
	d.isLookDue = false
	for p := range d.processes.all() {
		if len(p.probes.placements) > 0 && isDebugged(p.Thread) {
			d.stepBack(p)
		}
	}
	if len(d.placer.shared) == 0 {
		return
	}
	for _, task := range debuggedOnMachine() {
		for t := range d.placer.shared {
			clearBreakpoints(task, t.module, t.shared.plans)
		}
	}
}

func (d *debuggers) stepBack(p *process) {
	for t := range p.probes.placements {
		clearBreakpoints(p.Thread, t.module, t.plansFor(p.probes.returnProbes))
	}
	if sample := p.heap.sample; sample != nil {
		sample.lacksFree = true
	}
	d.placer.removeAll(p)
	d.placer.noteDebugged(p)
}

// noteDebugged records that a process goes without probes for now.
func (pl *placer) noteDebugged(p *process) {
	p.probes.isDebugged = true
	p.probes.lacksShared = true
	p.waits.hasCome = false // the library takes the probes on a file that it loads again for granted
	const reason = "it had no probes while a debugger was attached, whose breakpoints would clash with them"
	for _, t := range pl.wantedTargets(p) {
		if !pl.isReported(t.target) {
			continue
		}
		pl.writeLibrary(p, t.target)
		for _, kind := range t.kinds() {
			pl.recorder.NoteGap(p.ID, trace.Gap{Kind: kind, HidesReleases: true, Reason: reason})
		}
	}
}

// returnIfLeft gives a process its probes back once its debugger has gone.
func (d *debuggers) returnIfLeft(p *process) {
	if p.probes.isDebugged && !isDebugged(p.Thread) {
		p.probes.isDebugged = false
		d.placer.place(p, trigger{})
		d.placer.onLateProbes(p)
	}
}

// clearBreakpoints puts the file's bytes back in one process. The kernel would take seconds over that where it removes
// probes one by one, and can't do it for a shared probe. It leaves alone a place that has no breakpoint.
func clearBreakpoints(task proc.Task, m *code.Module, plans []probes.Plan) {
	memory := task.WritableMemory()
	defer memory.Close()
	mappings, _ := task.Code()
	for _, mapping := range mappings {
		bias, isCode := m.ELF.Bias(mapping.Start, mapping.End-mapping.Start, mapping.Offset)
		if !isCode || !m.IsAt(mapping) {
			continue
		}
		for i := range plans {
			for _, address := range plans[i].Addresses() {
				original, current, err := readInstruction(memory, m, address, bias)
				if err == nil && isSameInstruction(original, current) && !bytes.Equal(current, original) {
					_ = memory.Write(address+bias, original[:len(entry.Breakpoint)])
				}
			}
		}
	}
}
