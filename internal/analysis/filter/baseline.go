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
	// The user's function and its caller, unless the signature is of the site alone.
	hasCallers  bool
	own, caller string
}

type baseEntry struct {
	verdict verdict.Verdict // the gravest
	lines   map[string]bool // the user's lines that have this signature
	rate    float64         // bytes a second in each process
}

// BaseFinding is what a baseline needs of an earlier run's finding.
// Of its stacks it needs Frames, Own and Site, and those indexes may be out of range.
type BaseFinding struct {
	Rule, Unexplained, Kind string
	Verdict                 verdict.Verdict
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
		b.note(callerSignature(f.Rule, f.Kind, caller), ownLine(caller), f.Verdict)
		sites[siteSignature(f.Rule, f.Kind, caller)] = true
	}
	for site := range sites {
		b.note(site, "", f.Verdict)
		b[site].rate += f.Rate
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
	had := func(s signature) bool { return b[s] != nil && b[s].verdict.AtLeast(o.Verdict) }

	// Which callers a sample has is chance, so they count only if the site has become much faster.
	if o.Sampled || o.Unexplained != nil {
		site := siteSignature(ruleOf(o), kind.String(), o.Stack().Info)
		if had(site) && float64(o.Rate.Bytes) <= 2*b[site].rate {
			return o, nil
		}
		if o.Unconfirmed || o.Unexplained != nil {
			return nil, o
		}
	}
	return o.Split(func(stack *stacks.Stack) bool {
		s := callerSignature(ruleOf(o), kind.String(), stack.Info)
		if !had(s) {
			return false
		}
		// If a function has more growing lines than it had, there is no telling which is the new one.
		return o.Sampled || current[s] == nil || len(current[s].lines) <= len(b[s].lines)
	})
}

func ruleOf(o *rules.Observation) string { return o.Rule + o.UnexplainedName() }

func siteSignature(rule, kind string, stack *stacks.Info) signature {
	return signature{rule: rule, kind: kind, site: portableName(stack.Frames, stack.Site)}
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
