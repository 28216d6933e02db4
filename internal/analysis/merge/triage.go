package merge

import (
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
)

// The orders of the statuses, least grave first.
var (
	// Within a trace, a process whose kind was not watched has no use for it: a launcher has no GPU total.
	withinTrace = []rules.Status{rules.Unwatched, rules.Level, rules.Unclear, rules.Grows}
	// A trace that did not watch a kind may have missed a leak, whatever the others saw.
	acrossTraces = []rules.Status{rules.Level, rules.Unwatched, rules.Unclear, rules.Grows}
)

// graver returns the later of two statuses in some order. The empty status comes before all.
func graver(order []rules.Status, a, b rules.Status) rules.Status {
	if slices.Index(order, a) > slices.Index(order, b) {
		return a
	}
	return b
}

// triage has the gravest status of each kind, by its name.
type triage map[string]rules.Status

// add takes the processes of one trace.
func (t triage) add(processes []*Process) {
	ofTrace := triage{}
	for _, p := range processes {
		for i := range p.Kinds {
			u := &p.Kinds[i]
			ofTrace[u.Kind] = graver(withinTrace, ofTrace[u.Kind], u.Status)
		}
	}
	for kind, status := range ofTrace {
		t[kind] = graver(acrossTraces, t[kind], status)
	}
}
