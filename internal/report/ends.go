package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Signals have Linux's numbers, whichever system reads the trace.
const (
	sigKill = 9
	sigTerm = 15
)

// signalNames has those that mean a crash or a kill.
var signalNames = map[int]string{
	4:       "SIGILL",
	6:       "SIGABRT",
	7:       "SIGBUS",
	8:       "SIGFPE",
	sigKill: "SIGKILL",
	11:      "SIGSEGV",
	sigTerm: "SIGTERM",
	24:      "SIGXCPU",
	31:      "SIGSYS",
}

// killedProcesses are those that came to a bad end. Those that ran out of memory are first, and
// those that crashed next, as the rest often follows from that.
func killedProcesses(r *analyzer.Report) []*analyzer.Process {
	var outOfMemory, crashed, stopped []*analyzer.Process
	for i := range r.Processes {
		p := &r.Processes[i]
		isDismissedHelper := p.Signal == sigTerm && p.Rank == nil
		switch {
		case signalNames[p.Signal] == "" || isDismissedHelper:
			continue
		case p.End == analyzer.EndOOMKilled:
			outOfMemory = append(outOfMemory, p)
		case p.Signal == sigKill || p.Signal == sigTerm:
			stopped = append(stopped, p)
		default:
			crashed = append(crashed, p)
		}
	}
	return slices.Concat(outOfMemory, crashed, stopped)
}

// endParagraphs says which processes were killed, and what they held then.
func endParagraphs(r *analyzer.Report) []paragraph {
	var paragraphs []paragraph
	shown, more := firstOf(killedProcesses(r), maxListed)
	for _, p := range shown {
		paragraphs = append(paragraphs, paragraph{"end", describeEnd(p)})
	}
	if more > 0 {
		text := fmt.Sprintf("... and %s killed.", units.Count(more, "more process"))
		paragraphs = append(paragraphs, paragraph{"end", text})
	}
	return paragraphs
}

func describeEnd(p *analyzer.Process) string {
	how := "by " + signalNames[p.Signal]
	if p.End == analyzer.EndOOMKilled {
		how = "for lack of memory (OOM)"
	}
	// The peak, since the last sample can be of a process that is being torn down.
	held := []string{"up to " + units.Bytes(peakResident(p.Totals)) + " resident"}
	for _, k := range kinds {
		u := p.Kinds[k.Name]
		if u.Live <= 0 || k.isHostMemory() {
			continue
		}
		amount := units.Count(u.Live, k.noun())
		if k.hasSizes() {
			amount = fmt.Sprintf("%s of %s in %s", units.Bytes(u.LiveBytes), k.Title, amount)
		}
		held = append(held, amount)
	}
	return fmt.Sprintf("%s was killed %s after %s. It held %s.",
		processName(p), how, duration(p.Seconds), strings.Join(held, "; "))
}
