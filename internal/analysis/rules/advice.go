package rules

import (
	"cmp"
	"fmt"
	"math/bits"
	"strconv"
	"strings"

	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// adviseOnLeak gives a leak the advice of the cache or pool that holds the objects, or else that of their kind.
func adviseOnLeak(o *Observation, kind trace.Kind, environment []string) {
	stack := o.Stack()
	o.Advice = kind.Info().Advice
	if stack.Store != nil {
		o.Advice, o.Settings = adviceOnStore(stack, o.Amount(), environment)
	}
	interpreter := interpreterOf(stack)
	if interpreter == "" {
		return
	}
	if kind.IsHost() && stack.Store == nil {
		o.Advice = "Look for objects that the program keeps, as in a list that grows."
	}
	o.Advice += fmt.Sprintf(" The call comes through %s, and stacks don't show a script's lines.", interpreter)
}

// adviseOnDoubts gives what may be a leak the advice that it would have as one, after that on how to settle it.
func adviseOnDoubts(a *Account, environment []string) {
	for i := range a.Found {
		o := &a.Found[i]
		isOfSites := o.Rule == Growth && len(o.Sites) > 0 && o.Unexplained == nil
		if o.Verdict != verdict.Undecided || !isOfSites || o.Unconfirmed || o.Cache != "" {
			continue
		}
		settling := o.Advice
		adviseOnLeak(o, a.Kind, environment)
		if o.Stack() == stacks.None {
			o.Advice = adviceWithoutProbes
		}
		o.Advice = settling + " If it is a leak: " + o.Advice
	}
}

// interpreterOf names the interpreter that hides the user's code in a stack, if one does.
func interpreterOf(stack *stacks.Stack) string {
	if stack.Own >= 0 {
		return ""
	}
	for _, frame := range stack.Frames {
		if library := frame.KnownLibrary(); library != nil && library.Role == middleware.Interpreter {
			return cmp.Or(frame.Library, library.Name)
		}
	}
	return ""
}

// adviceOnStore says how to bound the known cache or pool that a stack adds to. The stack must have one.
func adviceOnStore(stack *stacks.Stack, held trace.Amount, environment []string) (advice string, settings []Setting) {
	library := stack.StoreLibrary.Name
	version := stack.VersionOf(library)
	var choices []string
	for _, known := range stack.Store.Settings(version) {
		s := Setting{
			Name:         known.Name,
			Suggested:    suggestBound(known.Value, held),
			Current:      jobenv.Lookup(environment, known.Name),
			Default:      known.Default,
			NeedsRestart: true,
		}
		now := "now " + s.Current
		if s.Current == "" {
			now = "not set in the job; default: " + s.Default
		}
		settings = append(settings, s)
		choices = append(choices, fmt.Sprintf("%s=%s (%s)", s.Name, s.Suggested, now))
	}
	advice = stack.Store.Advice
	if len(settings) == 0 {
		return advice, nil
	}
	conjunction := " or "
	if stack.Store.NeedsAllSettings {
		conjunction = " and "
	}
	advice += fmt.Sprintf(" For %s, set %s. That needs a restart.",
		strings.TrimSpace(library+" "+version), strings.Join(choices, conjunction))
	if version == "" && stack.Store.DependsOnVersion() {
		advice += " Its version could not be read, and older ones have other names for this."
	}
	return advice, settings
}

// suggestBound fills a setting's value in with a bound well below what was held, so that it takes
// effect. Caches go beyond theirs for what is in use, so one that is too low costs only time.
func suggestBound(value string, held trace.Amount) string {
	const (
		leastBytes, mostBytes = 1 << 20, 1 << 30
		leastCount, mostCount = 8, 512
	)
	bytes := min(max(roundQuarter(held.Bytes), leastBytes), mostBytes)
	count := min(max(roundQuarter(held.Count), leastCount), mostCount)
	return strings.NewReplacer(
		"{size}", strconv.FormatInt(bytes>>20, 10)+"M",
		"{bytes}", strconv.FormatInt(bytes, 10),
		"{count}", strconv.FormatInt(count, 10),
	).Replace(value)
}

// roundQuarter returns the largest power of two that is at most a quarter of n.
func roundQuarter(n int64) int64 { return int64(1) << bits.Len64(uint64(n)) / 8 }
