package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// conditionRule is a rule about a trace.Condition that the ledger has put objects in. Such
// rules share one judgement: objects that pile up in the condition are a leak, one that
// stays in it is a hazard, and one that leaves it in good time means nothing.
type conditionRule struct {
	name       string
	state      string // completes "3 regions ..."
	advice     string
	otherParty string // introduces the second party

	isLegal       bool // so only piling up counts
	isCommon      bool // so one that passes is not even named
	isAlwaysWrong bool // however briefly the trace shows it
	isUsualAtExit bool // of two processes that end together, one is first
}

// troubledGroups returns the sites whose objects are, or were, in one of the conditions, by their cause.
func troubledGroups(a *sites.Account, conditions ...trace.Condition) []sites.Group {
	isInOne := func(site *sites.Site) bool { return slices.Contains(conditions, site.Condition) }
	return a.Troubled.Where(isInOne).ByCause()
}

// conditionFacts is what the judgement of some troubled sites rests on.
type conditionFacts struct {
	// lasting are the objects whose condition outlasted the grace period.
	lasting sites.Shares
	// remains says that some are in the condition when the tracing ends.
	remains bool
	// isCached says that they are in a library's cache that lets go lazily.
	isCached bool
	// isAtShutdown says that they only wait for that: buffers are freed before MPI_Finalize empties the caches.
	isAtShutdown    bool
	hasExited       bool
	sawEveryRelease bool
	// mayBeLost is how many of their releases are likely to have been lost, at the most.
	mayBeLost int64
	// haveEndedInTime says that many were in the condition before, and that none of those lasted.
	haveEndedInTime bool
}

// check judges the troubled sites of one cause.
func (rule conditionRule) check(in input, group sites.Group, found []Observation) []Observation {
	o := Observation{Rule: rule.name, Objects: group.AtPeak(), Advice: rule.advice, OtherParty: rule.otherParty}
	stack := o.Stack()
	lasting, since := lastingIn(group, in.account.End)
	facts := conditionFacts{
		lasting:         lasting,
		remains:         group.History().Last().Count > 0,
		isCached:        stack.Store != nil && stack.Store.Lazy,
		hasExited:       in.process.Exit != nil,
		sawEveryRelease: in.account.Coverage.SawEveryRelease(),
	}
	facts.mayBeLost = in.growth.MostLost(group)
	ended := group.Acquired().Count - group.History().Last().Count
	facts.haveEndedInTime = lasting.Total().Count <= facts.mayBeLost && ended >= growth.FewSteps
	facts.isAtShutdown = facts.isCached && facts.hasExited && in.account.End-since <= growth.LongestShutdown
	if facts.isCached {
		o.Advice, o.Settings = adviceOnStore(stack, o.Amount(), in.account.Kind, in.process)
	}

	var ending string // of the evidence
	if pile, pilesUp := in.growth.PileUp(group); pilesUp {
		ending = rule.judgePile(&o, pile, facts)
	} else if !rule.isLegal {
		ending = rule.judgeLevel(&o, facts)
	}
	if ending == "" {
		return found
	}
	subject := sites.Describe(in.account.Kind, o.Amount()) + " " + rule.state
	o.Evidence = subject + ending
	if !o.IsSuspect() {
		return append(found, o)
	}
	return replaceGrowth(o, subject, lasting.Total().Count, found)
}

// judgePile is for objects that pile up in the condition. It returns the end of the evidence.
func (rule conditionRule) judgePile(o *Observation, pile growth.Result, facts conditionFacts) string {
	o.Verdict = pile.Verdict
	o.Shares = pile.Shares
	o.Trend = pile.Trend
	o.Rate = pile.Rate
	isWrong := !rule.isLegal && !facts.isCached && (facts.lasting.Total().Count > 0 || rule.isAlwaysWrong)
	if o.Verdict != verdict.Leak && isWrong && facts.sawEveryRelease {
		o.Verdict = verdict.Hazard
	}
	if o.Verdict == verdict.Undecided {
		o.Advice = pile.Advice + " " + o.Advice
	}
	return ". " + pile.Evidence
}

// judgeLevel is for objects that don't pile up. It returns the end of the evidence, or "" if there is nothing to say.
func (rule conditionRule) judgeLevel(o *Observation, facts conditionFacts) string {
	lasting := facts.lasting.Total()
	isUsual := rule.isUsualAtExit && facts.hasExited
	switch {
	case lasting.Count > 0 && lasting.Count <= facts.mayBeLost:
		o.Verdict = verdict.Benign
		o.Shares = facts.lasting
		o.Advice = ""
		o.Settings = nil
		return ", or so it seems. The calls that the trace lost account for as many releases."
	case lasting.Count > 0 && !facts.isAtShutdown:
		if lasting.Count < o.Amount().Count {
			o.Shares = facts.lasting
		}
		ending := fmt.Sprintf(", for more than %s.", units.Duration(ledger.Grace))
		o.Verdict = verdict.Undecided
		if facts.isCached {
			return ending + " They don't pile up, and a cache may let go of them later."
		}
		if !facts.sawEveryRelease {
			return ending + " Not every release was seen, though."
		}
		o.Verdict = verdict.Hazard
		return ending
	case facts.remains && rule.isAlwaysWrong && !facts.isCached && facts.hasExited && facts.sawEveryRelease:
		o.Verdict = verdict.Hazard
		return "."
	case facts.remains && !facts.isAtShutdown && !isUsual && !facts.haveEndedInTime:
		o.Verdict = verdict.Undecided
		o.Objects = o.Sites.Left()
		return ", and the trace ends too soon after that to tell if it would have lasted."
	case rule.isCommon:
		return ""
	}
	o.Verdict = verdict.Benign
	o.Advice = ""
	o.Settings = nil
	return ", but only for a moment."
}

// replaceGrowth adds an observation of troubled objects, of which so many are lasting. The same
// objects make their site grow and this says why, so it takes the place of the growth rule's.
func replaceGrowth(o Observation, subject string, lasting int64, found []Observation) []Observation {
	cause := o.Sites[0].Stack.Cause
	count := o.Amount().Count
	isExplained := func(other *Observation) bool {
		if other.Rule != Growth || !other.hasSite(func(site *sites.Site) bool { return site.Stack.Cause == cause }) {
			return false
		}
		coversTrend := other.Trend != nil && other.Trend.Counted && 2*lasting >= other.Trend.Steady
		return 2*count >= other.Amount().Count || coversTrend
	}
	for i := range found {
		other := &found[i]
		isGraver := other.Verdict == verdict.Leak && o.Verdict != verdict.Leak
		if isGraver && isExplained(other) && (!other.Trend.Counted || 2*lasting >= other.Trend.Steady) {
			o.Verdict = verdict.Leak
			o.Trend = other.Trend
			o.Rate = other.Rate
			o.Evidence = subject + ". " + other.Evidence
		}
	}
	found = slices.DeleteFunc(found, func(other Observation) bool {
		return isExplained(&other) && o.Verdict.AtLeast(other.Verdict)
	})
	return append(found, o)
}

// lastingIn returns the objects whose condition has outlasted the grace
// period by the end, and when the first of them, or of those that still may, began.
func lastingIn(group sites.Group, end time.Duration) (shares sites.Shares, since time.Duration) {
	shares = sites.Shares{}
	since = end
	for _, site := range group {
		amount, began := site.LastingBy(end)
		shares[site] = amount
		if amount.Count > 0 {
			since = min(since, began)
		} else if site.Live.Count > 0 {
			since = min(since, end-ledger.Grace)
		}
	}
	return shares, since
}
