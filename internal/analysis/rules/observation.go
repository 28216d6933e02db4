package rules

import (
	"math"
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Observation is a finding in one process. It is about the objects of
// some sites, about calls that failed, or about growth that no call explains.
type Observation struct {
	Rule     string
	Verdict  verdict.Verdict
	Evidence string
	Advice   string
	Settings []Setting
	// Unreleased is what the Stack's call makes and the program does not release. It can be nil.
	Unreleased *middleware.Object
	// SuspectsLibrary says that the program may be right, and the library at fault.
	SuspectsLibrary bool
	// Lines are the keys of the user's lines that it is about, by which other processes know it. It can have none.
	Lines []string

	// Objects are what it is about. Unattributed are those that belong to no site.
	sites.Objects
	Unattributed trace.Amount

	// Failed is nil unless it is about calls that failed.
	Failed *FailedCalls
	// Unexplained is nil unless it is about growth that no call explains.
	Unexplained *Unexplained
	// Cache names the bounded cache that its objects are in, or is empty.
	Cache string
	// SharedBy names what it is about, if other processes have the same observation, so that it counts once.
	SharedBy string

	// OtherParty is the sentence that introduces OtherStack.
	OtherParty string
	other      *stacks.Stack // nil if the sites have it

	// Trend is nil unless something climbs. Rate and Touched are as in growth.Result.
	Trend   *growth.Trend
	Rate    growth.Rate
	Touched float64
	// ChargedAgain is what more copies of the same memory take of the memlock limit, in bytes a second.
	ChargedAgain int64

	// Sampled figures are of a heap.
	Sampled bool
	// Method says how a heap's blocks were seen. It is empty for any other memory.
	Method Method
	// Margin is the 95% margin of error of the bytes. It is 0 if they are exact, or if it is not known.
	Margin int64
	// Unconfirmed marks a suspect: nothing confirms that the stacks that grew the heap are to blame.
	Unconfirmed bool
	// Charged is nil unless a sample of malloc has moved the blame for a heap's growth
	// to Sites. It then has what the sites that grew the heap had been charged with.
	Charged sites.Shares

	// Links are numbers that it shares with the process's observations that have the same cause.
	Links []int
	// IsPartOfAnother says that it is about host memory that another kind's finding covers.
	IsPartOfAnother bool
	// hasSeveralMakers says that more than one of its lines makes the objects that are not released.
	hasSeveralMakers bool

	lead      *stacks.Stack                         // stands for it, if that is not the heaviest site's
	mappedBy  sites.Group                           // for heap blocks, the sites that they lie in
	hostBytes int64                                 // what the calls that it is about have taken for themselves
	rejudge   func(sites.Group) (Observation, bool) // judges a part of the sites afresh; can be nil
}

// Method is a way in which a heap is seen. The values are those of the JSON report.
type Method string

// The methods, from the one that shows the most to the one that shows the least.
const (
	MethodPreload Method = "preload" // the preloaded library follows sampled blocks from the first call to the last
	MethodWindow  Method = "window"  // probes see every call for a time, with --heap
	MethodSample  Method = "sample"  // probes see every call in short samples
	MethodSteps   Method = "steps"   // only the calls that found the heap full are seen
)

// FailedCalls is what is peculiar to an observation of calls that failed.
type FailedCalls struct {
	Stack  *stacks.Stack
	Device trace.ID
	// Reason is equal for failures that have the same explanation.
	Reason string
	// IsShortage says that the calls ran into a limit.
	IsShortage bool
}

// Setting is an environment variable of a library. Its fields are those of analyzer.Setting, which documents them.
type Setting struct {
	Name         string
	Suggested    string
	Current      string
	Default      string
	NeedsRestart bool
}

// Amount returns how many objects or calls it is about, and their size.
func (o *Observation) Amount() trace.Amount { return o.Unattributed.Plus(o.Shares.Total()) }

// Stack returns the stack that stands for the observation. That can be stacks.None.
func (o *Observation) Stack() *stacks.Stack {
	if o.Failed != nil {
		return o.Failed.Stack
	}
	if o.lead != nil {
		return o.lead
	}
	if site := o.Heaviest(); site != nil {
		return site.Stack
	}
	return stacks.None
}

// OtherStack returns that of the second party, such as the call that freed the memory. That can be stacks.None.
func (o *Observation) OtherStack() *stacks.Stack {
	if o.other != nil && o.other != stacks.None {
		return o.other
	}
	if site := o.Heaviest(); site != nil {
		return site.Other
	}
	return stacks.None
}

// UnexplainedName returns the name of what is unexplained, or "".
func (o *Observation) UnexplainedName() string {
	if o.Unexplained == nil {
		return ""
	}
	return o.Unexplained.Name
}

// IsCount reports whether it is about processes, threads, descriptors or mappings that pile up.
func (o *Observation) IsCount() bool { return o.Unexplained != nil && o.Unexplained.count != nil }

// IsSuspect reports whether the verdict is any but benign.
func (o *Observation) IsSuspect() bool { return o.Verdict != verdict.Benign }

func (o *Observation) isShortage() bool { return o.Failed != nil && o.Failed.IsShortage }

// Split divides an observation by its stacks, and leaves it as it is.
// Either part is nil if there is nothing to say of it.
func (o *Observation) Split(isTaken func(*stacks.Stack) bool) (taken, rest *Observation) {
	if len(o.Sites) == 0 {
		if stack := o.Stack(); stack != stacks.None && isTaken(stack) {
			return o, nil
		}
		return nil, o
	}
	if o.lead != nil && isTaken(o.lead) { // the rest is there because of it
		return o, nil
	}
	taken = o.part(func(site *sites.Site) bool { return isTaken(site.Stack) })
	rest = o.part(func(site *sites.Site) bool { return !isTaken(site.Stack) })
	if len(taken.Sites) == 0 {
		return nil, o
	}
	if len(rest.Sites) == 0 {
		return o, nil
	}
	// The rest of a heap can be bystanders that found it full, or small change.
	isRestSmall := 6*rest.Amount().Bytes < o.Amount().Bytes
	if o.Sampled && isTaken(o.Stack()) && (o.Unconfirmed || isRestSmall) {
		return o, nil
	}
	if o.rejudge == nil {
		rest.Cause = ""
		return taken, rest
	}
	again, isNotable := o.rejudge(rest.Sites)
	if !isNotable {
		return taken, nil
	}
	again.Links = o.Links
	return taken, &again
}

// part returns a copy that has only some of the sites, and their share of the rate.
func (o *Observation) part(keeps func(*sites.Site) bool) *Observation {
	p := *o
	p.Sites = o.Sites.Where(keeps)
	if o.lead != nil && !p.hasSite(func(site *sites.Site) bool { return site.Stack.ID == o.lead.ID }) {
		p.lead = nil
	}
	p.Shares = sites.Shares{}
	for _, site := range p.Sites {
		p.Shares[site] = o.Shares[site]
	}
	if whole := o.Amount().Bytes; whole > 0 {
		p.Rate.Bytes = shareOf(o.Rate.Bytes, p.Amount().Bytes, whole)
		// The variance is about in proportion to the bytes.
		p.Margin = int64(float64(o.Margin) * math.Sqrt(float64(p.Amount().Bytes)/float64(whole)))
	}
	return &p
}

func shareOf(value, part, whole int64) int64 {
	return int64(float64(value) * float64(part) / float64(whole))
}

// hasSite reports whether any of the observation's sites passes a test.
func (o *Observation) hasSite(passes func(*sites.Site) bool) bool {
	return slices.ContainsFunc(o.Sites, passes)
}
