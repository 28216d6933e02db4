// Package filter is the fifth stage of the analysis. It takes out of the observations
// what the user has suppressed, and sets aside what an earlier run had too.
package filter

import (
	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Filter sorts observations, and counts what it suppresses. The zero
// value lets all through. It is not safe for concurrent use.
type Filter struct {
	Suppressions []Suppression
	Base         Baseline
}

// Apply sorts what was found in one account into what is new and what the base
// had too. An observation can be split between the two, and a benign one is always new.
func (f *Filter) Apply(kind trace.Kind, found []rules.Observation) (fresh, known []*rules.Observation) {
	var current Baseline
	if len(f.Base) > 0 {
		current = baselineOfAccount(kind, found)
	}
	for i := range found {
		if found[i].IsPartOfAnother {
			continue
		}
		o := f.suppress(&found[i])
		if o != nil && o.IsSuspect() && len(f.Base) > 0 {
			var inBase *rules.Observation
			inBase, o = f.Base.split(kind, o, current)
			if inBase != nil {
				known = append(known, inBase)
			}
		}
		if o != nil {
			fresh = append(fresh, o)
		}
	}
	return fresh, known
}

// suppress returns what is left of an observation, or nil.
func (f *Filter) suppress(o *rules.Observation) *rules.Observation {
	for i := range f.Suppressions {
		if o == nil || !o.IsSuspect() {
			break
		}
		s := &f.Suppressions[i]
		hidden, rest := o.Split(s.matchesStack)
		// What other lines take for an object that is not released is charged to the line that makes it.
		if o.Unreleased != nil && s.matchesLineOf(o.Stack()) {
			hidden, rest = o, nil
		}
		if hidden != nil {
			s.Hits++
			s.Count += hidden.Amount().Count
			s.Bytes += hidden.Amount().Bytes
		}
		o = rest
	}
	return o
}
