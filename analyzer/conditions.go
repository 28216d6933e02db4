package analyzer

import (
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Several rules are about a condition that the ledger has put objects in. They
// share one judgement: objects that pile up in it are a leak, one that stays in
// it is a hazard, and one that leaves it in good time means nothing.

// conditionRule is what such a rule has of its own.
type conditionRule struct {
	name   string
	state  string // completes "3 regions ..."
	advice string
	// If the condition is legal, only piling up counts. If it is common, passing ones are not even named.
	legal, common bool
	needsNoTime   bool   // it is wrong however briefly the trace shows it
	other         string // introduces the second party
	usualAtExit   bool   // of two processes that end together, one is first
}

// troubledOrigins groups the objects that are, or were, in one of the conditions.
func (h *holding) troubledOrigins(conditions ...trace.Condition) []origin {
	sites := slices.DeleteFunc(slices.Clone(h.TroubledSites()), func(site *ledger.Site) bool { return !slices.Contains(conditions, site.Condition) })
	return origin(sites).groupBy(func(site *ledger.Site) string { return h.infoOf(site).cause })
}

func (h *holding) judgeCondition(sites origin, rule conditionRule, found []observation) []observation {
	o := observation{rule: rule.name, origin: sites, shares: sites.sharesAtPeak(), advice: rule.advice, otherIs: rule.other}
	cached := h.isCached(&o)
	if cached {
		h.adviseOnStore(&o)
	}
	history := sites.history()
	t := h.findTrend(history)
	lasting, since := h.lasting(sites)
	lastingAmount := sumOf(lasting)
	// Buffers are freed before MPI_Finalize empties the caches.
	atShutdown := cached && h.process.Exit != nil && h.end-since <= longestShutdown

	switch {
	case t != nil && t.counted && (t.sufficient || t.steady >= smallestPool):
		piling := h.judgeTrend(sites, t)
		o.verdict, o.shares, o.trend = piling.verdict, piling.shares, t
		o.bytesPerSecond, o.countPerSecond = piling.bytesPerSecond, piling.countPerSecond
		o.evidence = fmt.Sprintf("%s %s. %s", h.describe(o.amount()), rule.state, piling.evidence)
		if o.verdict != Leak && !cached && !rule.legal && (lastingAmount.Count > 0 || rule.needsNoTime) && h.lostCalls() == 0 && !h.releasesHidden() {
			o.verdict = Hazard
		}
	case rule.legal:
		return found
	case lastingAmount.Count > 0 && !atShutdown:
		if lastingAmount.Count < o.amount().Count {
			o.shares = lasting
		}
		o.verdict, o.evidence = Hazard, fmt.Sprintf("%s %s, for more than %s.", h.describe(o.amount()), rule.state, units.Duration(ledger.Grace))
		if cached {
			o.verdict, o.evidence = Undecided, o.evidence+" They don't pile up, and a cache may let go of them later."
		} else if h.lostCalls() > 0 || h.releasesHidden() {
			o.verdict, o.evidence = Undecided, o.evidence+" Not every release was seen, though."
		}
	case history.Last().Count > 0 && rule.needsNoTime && !cached && h.process.Exit != nil && h.lostCalls() == 0 && !h.releasesHidden():
		o.verdict, o.evidence = Hazard, fmt.Sprintf("%s %s.", h.describe(o.amount()), rule.state)
	case history.Last().Count > 0 && !atShutdown && (!rule.usualAtExit || h.process.Exit == nil):
		o.shares = sites.sharesLeft()
		o.verdict, o.evidence = Undecided, fmt.Sprintf("%s %s, and the trace ends too soon after that to tell if it would have lasted.", h.describe(o.amount()), rule.state)
	case rule.common:
		return found
	default:
		o.verdict, o.evidence = Benign, fmt.Sprintf("%s %s, but only for a moment.", h.describe(o.amount()), rule.state)
		o.advice, o.settings = "", nil
	}
	if o.verdict == Benign {
		return append(found, o)
	}
	// The same objects make their site grow, and this finding says why.
	cause := h.infoOf(sites[0]).cause
	isExplained := func(other observation) bool {
		return other.rule == "growth" && slices.ContainsFunc(other.origin, func(site *ledger.Site) bool { return h.infoOf(site).cause == cause }) &&
			(2*o.amount().Count >= other.amount().Count || other.trend != nil && other.trend.counted && 2*lastingAmount.Count >= other.trend.steady)
	}
	for _, other := range found {
		if isExplained(other) && other.verdict == Leak && o.verdict != Leak && 2*lastingAmount.Count >= other.trend.steady {
			o.verdict, o.trend, o.bytesPerSecond, o.countPerSecond = Leak, other.trend, other.bytesPerSecond, other.countPerSecond
			o.evidence = fmt.Sprintf("%s %s. %s", h.describe(o.amount()), rule.state, other.evidence)
		}
	}
	return append(slices.DeleteFunc(found, func(other observation) bool { return isExplained(other) && o.verdict.AtLeast(other.verdict) }), o)
}

func (h *holding) lasting(sites origin) (shares map[*ledger.Site]trace.Amount, since time.Duration) {
	shares, since = map[*ledger.Site]trace.Amount{}, h.end
	for _, site := range sites {
		amount, began := site.LastingBy(h.end)
		if shares[site] = amount; amount.Count > 0 {
			since = min(since, began)
		} else if site.Live.Count > 0 {
			since = min(since, h.end-ledger.Grace)
		}
	}
	return shares, since
}
