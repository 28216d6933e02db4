package filter

import (
	"regexp"
	"strings"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Baseline is what a run had, by signatures that outlast a rebuild.
type Baseline map[signature]*baseEntry

// signature names a finding by functions alone, as lines and addresses move from build to build.
type signature struct {
	rule, kind string
	site       string
	// A suspect in the base says nothing of what is confirmed now, so it has signatures of its own.
	isUnconfirmed bool
	// The user's function and its caller, unless the signature is of the site alone.
	hasCallers  bool
	own, caller string
}

type baseEntry struct {
	verdict      verdict.Verdict // the gravest
	lines        map[string]bool // the user's lines that have this signature
	rate         float64         // bytes a second in each process
	isGlimpsed   bool            // as in BaseFinding
	lacksCallers bool            // its stack had none of the user's frames, as when a script's could not be read
}

// BaseFinding is what a baseline needs of an earlier run's finding.
type BaseFinding struct {
	Rule, Unexplained, Kind string
	Verdict                 verdict.Verdict
	Unconfirmed             bool
	// Glimpsed says that it is of a heap whose blocks were not followed, so that which callers it has is chance.
	Glimpsed bool
	// Rate is in bytes a second, in each process.
	Rate    float64
	Stack   *stacks.Info
	Callers []*stacks.Info
}

// Add notes a finding, unless it is benign.
func (b Baseline) Add(f BaseFinding) {
	if f.Verdict == verdict.Benign {
		return
	}
	sites := map[signature]bool{siteSignature(f.Rule+f.Unexplained, f.Kind, f.Stack): true}
	for _, caller := range f.Callers {
		if !f.Unconfirmed {
			b.note(callerSignature(f.Rule, f.Kind, caller), ownLine(caller), f.Verdict)
		}
		sites[siteSignature(f.Rule, f.Kind, caller)] = true
	}
	for site := range sites {
		site.isUnconfirmed = f.Unconfirmed
		b.note(site, "", f.Verdict)
		b[site].rate += f.Rate
		b[site].isGlimpsed = b[site].isGlimpsed || f.Glimpsed
		b[site].lacksCallers = b[site].lacksCallers || f.Stack.Own < 0
	}
}

func (b Baseline) note(s signature, line string, v verdict.Verdict) {
	entry := b[s]
	if entry == nil {
		entry = &baseEntry{verdict: v, lines: map[string]bool{}}
		b[s] = entry
	}
	entry.lines[line] = true
	if v.AtLeast(entry.verdict) {
		entry.verdict = v
	}
}

// baselineOfAccount has the lines that are suspect now, to set against those that were.
func baselineOfAccount(kind trace.Kind, found []rules.Observation) Baseline {
	b := Baseline{}
	for i := range found {
		o := &found[i]
		if !o.IsSuspect() || o.Sampled {
			continue
		}
		for _, site := range o.Sites {
			b.note(callerSignature(ruleOf(o), kind.String(), site.Stack.Info), ownLine(site.Stack.Info), o.Verdict)
		}
	}
	return b
}

// split divides an observation into what the base had as gravely, and what is new. Either can be nil.
func (b Baseline) split(kind trace.Kind, o *rules.Observation, current Baseline) (known, fresh *rules.Observation) {
	site := siteSignature(ruleOf(o), kind.String(), o.Stack().Info)
	if o.Unconfirmed {
		asSuspect := site
		asSuspect.isUnconfirmed = true
		if b.hadAsFast(site, o) || b.hadAsFast(asSuspect, o) {
			return o, nil
		}
		return nil, o
	}

	// Which callers a glimpse of a heap has is chance, so they count only if the site has become much faster.
	isByChance := o.Sampled || b[site] != nil && (b[site].isGlimpsed || b[site].lacksCallers)
	if (isByChance || o.Unexplained != nil) && b.hadAsFast(site, o) {
		return o, nil
	}
	if o.Unexplained != nil {
		return nil, o
	}
	known, fresh = o.Split(func(stack *stacks.Stack) bool {
		s := callerSignature(ruleOf(o), kind.String(), stack.Info)
		if !b.had(s, o) {
			return false
		}
		// If a function has more growing lines than it had, there is no telling which is the new one.
		return o.Sampled || current[s] == nil || len(current[s].lines) <= len(b[s].lines)
	})
	if known != nil && fresh != nil && restsOnFewSamples(fresh) {
		return o, nil
	}
	return known, fresh
}

// restsOnFewSamples reports whether the samples of another run could well have missed an observation.
func restsOnFewSamples(o *rules.Observation) bool {
	const wideMargin = 0.75 // as seven samples give
	return float64(o.Margin) > wideMargin*float64(o.Amount().Bytes)
}

// had reports whether the base had a signature as gravely as an observation has it.
func (b Baseline) had(s signature, o *rules.Observation) bool {
	return b[s] != nil && b[s].verdict.AtLeast(o.Verdict)
}

// hadAsFast is like had, for a site that must also have had at least half the observation's rate.
func (b Baseline) hadAsFast(site signature, o *rules.Observation) bool {
	return b.had(site, o) && float64(o.Rate.Bytes) <= 2*b[site].rate
}

func ruleOf(o *rules.Observation) string { return o.Rule + o.UnexplainedName() }

func siteSignature(rule, kind string, stack *stacks.Info) signature {
	return signature{rule: rule, kind: kind, site: portableName(stack.Frames, stack.Allocation)}
}

func callerSignature(rule, kind string, stack *stacks.Info) signature {
	s := siteSignature(rule, kind, stack)
	if stack.Own >= 0 {
		s.hasCallers = true
		s.own = portableName(stack.Frames, stack.Own)
		s.caller = portableName(stack.Frames, stack.Own+1)
	}
	return s
}

var cloneSuffix = regexp.MustCompile(`(\.(isra|constprop|part|cold|lto_priv|llvm)(\.\d+)?| \[clone [^]]*\])+$`)

// portableName is a frame's function without what the compiler adds, or else its library without the version.
func portableName(frames []stacks.Frame, i int) string {
	if i < 0 || i >= len(frames) {
		return ""
	}
	library, _, isLibrary := strings.Cut(frames[i].Module, ".so")
	if frames[i].Function == "" && isLibrary {
		return library
	}
	return cloneSuffix.ReplaceAllString(frames[i].Function, "")
}

func ownLine(stack *stacks.Info) string {
	if stack.Own < 0 || stack.Own >= len(stack.Frames) {
		return ""
	}
	return stacks.SourceKey(stack.Frames[stack.Own : stack.Own+1])
}
