package merge

import (
	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// siteFigures is what a profile shows of a site.
type siteFigures struct {
	site                    *sites.Site
	acquired, inUse, leaked trace.Amount
	isUnconfirmed           bool
}

// siteKey is equal for a troubled site and the sound one that has the same objects.
type siteKey struct {
	stack, device trace.ID
	flags         trace.Flags
}

func keyOf(site *sites.Site) siteKey { return siteKey{site.Stack.ID, site.Device, site.Flags} }

// profileOf returns the figures of an account's sites, given the observations that are reported.
// WithoutAllocator says that the allocator's mappings are in the profile already, as its blocks.
func profileOf(a *rules.Account, reported []*rules.Observation, withoutAllocator bool) []siteFigures {
	profile := make([]siteFigures, 0, len(a.Sites))
	leaked := map[siteKey]trace.Amount{}
	var moved sites.Shares
	for _, o := range reported {
		if o.Verdict == verdict.Leak {
			noteLeak(leaked, o)
		}
		// A heap's growth moves from the stacks that found it full to those whose blocks stayed.
		if o.Charged == nil {
			continue
		}
		moved = o.Charged
		for _, site := range o.Sites {
			share := o.Shares[site]
			profile = append(profile, siteFigures{site, share, share, leaked[keyOf(site)], o.Unconfirmed})
		}
	}
	confirmed := confirmedSites(a.Found)
	for _, site := range a.Sites {
		isConfirmed, isJudged := confirmed[site]
		figures := siteFigures{
			site:          site,
			acquired:      minusAtMost(site.Acquired, moved[site]),
			inUse:         minusAtMost(site.InUse, moved[site]),
			leaked:        leaked[keyOf(site)],
			isUnconfirmed: !isConfirmed && (isJudged || site.IsHeap()),
		}
		if withoutAllocator && site.IsAllocators() {
			if figures.leaked == (trace.Amount{}) {
				continue
			}
			// Only a leak that the blocks don't explain is not among them.
			figures.acquired = atMost(figures.acquired, figures.leaked)
			figures.inUse = atMost(figures.inUse, figures.leaked)
		}
		profile = append(profile, figures)
	}
	return profile
}

// confirmedSites has the sites that any but a benign observation is about, and says whether it confirms them.
func confirmedSites(found []rules.Observation) map[*sites.Site]bool {
	confirmed := map[*sites.Site]bool{}
	for i := range found {
		o := &found[i]
		if !o.IsSuspect() {
			continue
		}
		for _, site := range o.Sites {
			confirmed[site] = confirmed[site] || !o.Unconfirmed
		}
	}
	return confirmed
}

// noteLeak adds a leak's shares. Two rules can be about the same objects, so the one that has more counts.
func noteLeak(leaked map[siteKey]trace.Amount, o *rules.Observation) {
	shares := map[siteKey]trace.Amount{}
	for _, site := range o.Sites {
		key := keyOf(site)
		shares[key] = shares[key].Plus(o.Shares[site])
		if shares[key].Count >= leaked[key].Count {
			leaked[key] = shares[key]
		}
	}
}

// minusAtMost subtracts, but not below nothing.
func minusAtMost(a, b trace.Amount) trace.Amount {
	return trace.Amount{Count: max(a.Count-b.Count, 0), Bytes: max(a.Bytes-b.Bytes, 0)}
}

func atMost(a, limit trace.Amount) trace.Amount {
	return trace.Amount{Count: min(a.Count, limit.Count), Bytes: min(a.Bytes, limit.Bytes)}
}
