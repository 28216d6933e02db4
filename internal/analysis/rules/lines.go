package rules

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
)

// Growth is judged by the function that allocates, which is often deep in a library. A user wants it by their own
// lines. So each observation is divided by line, each part gets the line to blame (see blame.go), and the parts
// that have one cause are joined.

// blameLines regroups all of a process's growth.
func blameLines(p *Process) {
	makers := makersIn(p)
	for _, a := range p.Judged {
		var parts []Observation
		var rest []Observation
		for _, o := range a.Found {
			if o.isOfLines() {
				parts = append(parts, splitByLine(o)...)
			} else {
				rest = append(rest, o)
			}
		}
		if len(parts) == 0 {
			continue
		}
		for i := range parts {
			parts[i].lead = leadOf(&parts[i], a, makers)
		}
		a.Found = nil
		for _, cause := range byCause(parts) {
			a.Found = append(a.Found, joinCause(cause, a, p.Process))
		}
		a.Found = append(a.Found, rest...)
	}
	confirmArenas(p)
	p.linker.linkLines(p.Judged)
	p.linker.linkCaches(p.Judged)
}

// isOfLines reports whether it is growth that is charged to the user's code.
func (o *Observation) isOfLines() bool {
	return o.mayBeCache() && o.Cache == "" && o.Unexplained == nil && len(o.Sites) > 0 && o.Stack().HasLine()
}

func (o *Observation) isOfPool() bool { return o.Stack().Store != nil && o.Stack().Store.IsPool() }

func lineKey(stack *stacks.Stack) string {
	if !stack.HasLine() {
		return ""
	}
	return stacks.SourceKey(stack.Frames[stack.Site : stack.Site+1])
}

func functionKey(stack *stacks.Stack) string {
	if !stack.HasLine() || stack.Frames[stack.Site].Function == "" {
		return lineKey(stack)
	}
	return keyOfFunction(stack.Frames[stack.Site])
}

func keyOfFunction(f stacks.Frame) string { return f.Function + "\x00" + cmp.Or(f.FilePath, f.Module) }

// splitByLine gives each line with a fair part of a leak its own observation. The small change stays with the
// largest. A pool stays whole, as those who find it empty are not those who have drained it.
func splitByLine(o Observation) (parts []Observation) {
	const fairPart = 10 // one in so many
	lines := o.Sites.By(func(site *sites.Site) string { return lineKey(site.Stack) })
	if len(lines) == 1 || o.Verdict != verdict.Leak || o.isOfPool() {
		return []Observation{o}
	}
	whole := o.Amount().Bytes
	heaviest := lineKey(o.Stack())
	isSplitOff := map[string]bool{}
	for _, line := range lines {
		key := lineKey(line[0].Stack)
		if key == "" || key == heaviest || bytesIn(line, o.Shares)*fairPart < whole {
			continue
		}
		if part, isLeak := o.leakOf(func(site *sites.Site) bool { return lineKey(site.Stack) == key }); isLeak {
			parts = append(parts, part)
			isSplitOff[key] = true
		}
	}
	rest, isLeak := o.leakOf(func(site *sites.Site) bool { return !isSplitOff[lineKey(site.Stack)] })
	if len(parts) == 0 || !isLeak {
		return []Observation{o}
	}
	return append(parts, rest)
}

func bytesIn(group sites.Group, shares sites.Shares) (bytes int64) {
	for _, site := range group {
		bytes += shares[site].Bytes
	}
	return bytes
}

// leakOf returns a part of an observation, and whether that is a leak by itself.
func (o *Observation) leakOf(keeps func(*sites.Site) bool) (Observation, bool) {
	part := *o.part(keeps)
	if o.rejudge == nil {
		return part, true
	}
	again, isNotable := o.rejudge(part.Sites)
	part.Evidence = again.Evidence
	return part, isNotable && again.Verdict == verdict.Leak
}

// blamed is an observation, with what tells whether another has the same cause.
type blamed struct {
	*Observation
	line, function string
	// library is the one that it calls, and owner the one that allocates. They are empty if that only passes calls on.
	library, owner string
	makes          *middleware.Object
}

func blamedOf(o *Observation) blamed {
	stack := o.Stack()
	b := blamed{Observation: o, line: lineKey(stack), function: functionKey(stack), makes: stack.Call.Makes}
	if stack.ByLibrary {
		b.library = stack.CallLibrary()
		b.owner = stack.Owner
	}
	return b
}

// byCause groups some observations. The first of each group leads it: the gravest, and of those the largest.
func byCause(parts []Observation) (causes [][]blamed) {
	slices.SortStableFunc(parts, func(a, b Observation) int {
		byGravity := cmp.Compare(b.Verdict.Gravity(), a.Verdict.Gravity())
		return cmp.Or(byGravity, sites.CompareAmounts(b.Amount(), a.Amount()))
	})
	for i := range parts {
		part := blamedOf(&parts[i])
		known := slices.IndexFunc(causes, func(cause []blamed) bool { return cause[0].hasCauseOf(&part) })
		if known < 0 {
			causes = append(causes, []blamed{part})
		} else {
			causes[known] = append(causes[known], part)
		}
	}
	return causes
}

func (b *blamed) hasCauseOf(other *blamed) bool {
	if b.line == other.line {
		return true
	}
	isSameFunction := b.function == other.function
	isSameLibrary := b.library != "" && b.library == other.library || b.owner != "" && b.owner == other.owner
	if b.makes != nil && other.makes != nil { // one can be derived from the other, which it then keeps alive
		return isSameFunction && b.makes == other.makes
	}
	if b.makes != nil || other.makes != nil {
		return isSameFunction && b.library == other.library
	}
	if b.owner == middleware.Python { // any line makes such objects, so that says nothing of their cause
		return isSameFunction && isSameLibrary && b.hasPaceOf(other) && !b.isAtTopLevel()
	}
	if isSameFunction {
		return isSameLibrary || b.isBornWith(other)
	}
	// One reference in a script keeps what a whole tree of calls has made.
	return isSameLibrary && (b.isCalledFrom(other.function) || other.isCalledFrom(b.function))
}

// isBornWith reports whether two observations' objects come at one pace, as the parts of one thing do.
func (b *blamed) isBornWith(other *blamed) bool {
	return !b.Sampled && !other.Sampled && b.hasPaceOf(other)
}

func (b *blamed) hasPaceOf(other *blamed) bool {
	const tolerance = 1.25
	slower, faster := min(b.Rate.Count, other.Rate.Count), max(b.Rate.Count, other.Rate.Count)
	return slower > 0 && faster <= tolerance*slower
}

const topLevel = "<module>"

func (b *blamed) isAtTopLevel() bool { return b.Stack().Frames[b.Stack().Site].Function == topLevel }

// isCalledFrom reports whether a function of a script is among the callers. A script's top level calls everything.
func (b *blamed) isCalledFrom(function string) bool {
	stack := b.Stack()
	return slices.ContainsFunc(stack.Frames[stack.Site:], func(f stacks.Frame) bool {
		return f.IsPython() && f.Function != topLevel && keyOfFunction(f) == function
	})
}

// joinCause adds up the observations of one cause.
func joinCause(cause []blamed, a *Account, p *sites.Process) Observation {
	all := *cause[0].Observation
	makers := slices.DeleteFunc(slices.Clone(cause), func(b blamed) bool { return b.makes == nil })
	if len(makers) > 0 {
		if maker := likeliestMaker(makers); maker.Observation != cause[0].Observation {
			all.lead = maker.Stack()
		}
		all.hasSeveralMakers = slices.ContainsFunc(makers, func(b blamed) bool { return b.line != makers[0].line })
	}
	all.Lines = []string{cause[0].line}
	if len(cause) > 1 {
		all.Sites = slices.Clone(all.Sites)
		all.Shares = maps.Clone(all.Shares)
		all.Trend = new(*all.Trend)
		all.rejudge = nil
	}
	for _, part := range cause[1:] {
		all.add(part.Observation)
		all.Lines = append(all.Lines, part.line)
	}
	if all.Verdict != verdict.Leak {
		return all
	}
	if len(cause) > 1 && !all.Sampled {
		all.Evidence = cmp.Or(a.judge.Describe(all.Sites), all.Evidence)
	}
	adviseOnLeak(&all, a.Kind, p)
	return all
}

// likeliestMaker picks from the lines of one function that make one sort of object. A later object is often derived
// from an earlier one, which then stays although it is released. A binding makes copies for itself,
// which go with their originals.
func likeliestMaker(makers []blamed) blamed {
	if makers[0].makes.IsRequest {
		return makers[0]
	}
	likelihood := func(b blamed) int {
		stack := b.Stack()
		if isThroughPythonBinding(stack) && strings.HasSuffix(stack.Call.Name, "_dup") {
			return -1
		}
		return stack.Frames[stack.Site].Line
	}
	return slices.MaxFunc(makers, func(a, b blamed) int { return cmp.Compare(likelihood(a), likelihood(b)) })
}

// add takes in another's objects. The observation must have its own Sites, Shares and Trend.
func (o *Observation) add(other *Observation) {
	if rates := float64(o.Rate.Bytes + other.Rate.Bytes); rates > 0 {
		o.Touched = (o.Touched*float64(o.Rate.Bytes) + other.Touched*float64(other.Rate.Bytes)) / rates
	}
	for _, site := range other.Sites {
		if _, isKnown := o.Shares[site]; !isKnown {
			o.Sites = append(o.Sites, site)
		}
		o.Shares[site] = other.Shares[site]
	}
	o.Trend.From = min(o.Trend.From, other.Trend.From)
	o.Trend.To = max(o.Trend.To, other.Trend.To)
	o.hostBytes += other.hostBytes
	o.Rate.Bytes += other.Rate.Bytes
	o.Rate.Count += other.Rate.Count
	o.Margin = int64(math.Hypot(float64(o.Margin), float64(other.Margin)))
	o.Links = slices.Concat(o.Links, other.Links)
	o.mappedBy = slices.Concat(o.mappedBy, other.mappedBy)
	if o.other == nil {
		o.other = other.other
		o.OtherParty = other.OtherParty
	}
}
