package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

// HeapCallCost is about what a probed call of malloc or free costs the job. It can be as little as half of that.
const HeapCallCost = 10 * time.Microsecond

// notes says what the report rests on, and what it leaves out.
func notes(r *analyzer.Report) []paragraph { return slices.Concat(remarks(r), warningNotes(r)) }

// remarks are the notes that are no warnings.
func remarks(r *analyzer.Report) []paragraph {
	return slices.Concat(baseNotes(r), suppressionNotes(r), failureNotes(r), heapCostNotes(r))
}

func baseNotes(r *analyzer.Report) []paragraph {
	const maxBaseFindings = 10
	var paragraphs []paragraph
	shown, _ := firstOf(r.BaseFindings, maxBaseFindings)
	for _, f := range shown {
		text := fmt.Sprintf("As in the base: %s, %s", title(&f), describeAmount(&f))
		text += cmp.Or(confirmClause(&f), ".")
		paragraphs = append(paragraphs, paragraph{"base", text})
	}
	return paragraphs
}

func suppressionNotes(r *analyzer.Report) []paragraph {
	var paragraphs []paragraph
	unused := 0
	for _, s := range r.Suppressions {
		if s.Hits == 0 {
			unused++
			continue
		}
		text := fmt.Sprintf("leak:%s (%s:%d) suppressed %s: %s, %s.",
			s.Pattern, s.File, s.Line, units.Count(s.Hits, "hit"), units.Count(s.Count, "object"), units.Bytes(s.Bytes))
		paragraphs = append(paragraphs, paragraph{"supp", text})
	}
	if unused > 0 {
		paragraphs = append(paragraphs, paragraph{"supp", units.Count(unused, "suppression") + " had no hit."})
	}
	return paragraphs
}

// failureNotes counts the probed calls that failed, by function and error.
func failureNotes(r *analyzer.Report) []paragraph {
	var sentences []string
	for _, k := range kinds {
		counts := map[string]int64{}
		for _, p := range r.Processes {
			for _, e := range p.Kinds[k.Name].Errors {
				counts[e.Function+" with "+e.Name] += e.Count
			}
		}
		for _, failure := range slices.Sorted(maps.Keys(counts)) {
			sentences = append(sentences, fmt.Sprintf("%s failed: %s.", units.Count(counts[failure], "call"), failure))
		}
	}
	if len(sentences) == 0 {
		return nil
	}
	return []paragraph{{"note", strings.Join(sentences, " ")}}
}

func heapCostNotes(r *analyzer.Report) []paragraph {
	if r.HeapCalls <= 0 {
		return nil
	}
	cost := time.Duration(r.HeapCalls) * HeapCallCost
	text := fmt.Sprintf("malloc and free were probed for %s, which at %d to %d µs each cost the job %s to %s.",
		units.Count(r.HeapCalls, "call"), HeapCallCost.Microseconds()/2, HeapCallCost.Microseconds(),
		units.Duration(cost/2), units.Duration(cost))
	return []paragraph{{"note", text}}
}

func warningNotes(r *analyzer.Report) []paragraph {
	const maxWarnings = 12
	var paragraphs []paragraph
	shown, more := firstOf(r.Warnings, maxWarnings)
	for _, warning := range shown {
		paragraphs = append(paragraphs, paragraph{"note", warning})
	}
	if more > 0 {
		text := fmt.Sprintf("... and %d more; --format json lists them all.", more)
		paragraphs = append(paragraphs, paragraph{"note", text})
	}
	return paragraphs
}
