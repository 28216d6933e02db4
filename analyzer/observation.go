package analyzer

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// observation is a finding in one process.
type observation struct {
	rule     string
	verdict  Verdict
	evidence string
	advice   string
	settings []Setting

	origin       origin
	shares       map[*ledger.Site]trace.Amount // the objects that it is about
	unattributed trace.Amount                  // and those that belong to no site
	// These are for one with no origin.
	stack, device trace.ID
	unexplained   string
	reason        string // equal for failures that have the same explanation
	isShortage    bool
	sharedBy      string // names what it is about, if other processes have the same

	other   trace.ID // the second party, unless the sites have it
	otherIs string   // introduces that

	// These are for growth.
	trend          *trend
	bytesPerSecond int64
	countPerSecond float64
	touched        float64 // the share of host memory that is resident
	sampled        bool
	isGuess        bool                             // nothing confirms that the stacks that grew the heap are to blame
	cause          string                           // among those of a sampled origin
	rejudge        func(origin) (observation, bool) // a part of the origin

	links           []*linkage
	mappedBy        origin                        // for heap blocks, the sites that they lie in
	charged         map[*ledger.Site]trace.Amount // and what those were charged with
	isPartOfAnother bool
}

func (o *observation) amount() trace.Amount { return o.unattributed.Plus(sumOf(o.shares)) }

func (o *observation) setRates(rise trace.Amount, over time.Duration) {
	if over > 0 {
		o.bytesPerSecond, o.countPerSecond = int64(float64(max(rise.Bytes, 0))/over.Seconds()), float64(max(rise.Count, 0))/over.Seconds()
	}
}

func sumOf(shares map[*ledger.Site]trace.Amount) (total trace.Amount) {
	for _, share := range shares {
		total = total.Plus(share)
	}
	return total
}

func compareAmounts(a, b trace.Amount) int {
	return cmp.Or(cmp.Compare(a.Bytes, b.Bytes), cmp.Compare(a.Count, b.Count))
}

// heaviest returns the site with the largest share, and one with a whole stack if there is any.
func (h *holding) heaviest(o *observation) *ledger.Site {
	if len(o.origin) == 0 {
		return &ledger.Site{}
	}
	fitness := func(site *ledger.Site) (score int) {
		if h.trace.Stacks[site.Stack].End != trace.StackDropped {
			score++
		}
		if o.cause != "" && h.infoOf(site).cause == o.cause {
			score += 2
		}
		return score
	}
	return slices.MaxFunc(o.origin, func(a, b *ledger.Site) int {
		return cmp.Or(cmp.Compare(fitness(a), fitness(b)), compareAmounts(o.shares[a], o.shares[b]))
	})
}

func (h *holding) stackOf(o *observation) trace.ID { return cmp.Or(o.stack, h.heaviest(o).Stack) }

// split divides an observation by its stacks. Either part is nil if there is nothing to say of it.
func (h *holding) split(o *observation, isTaken func(stack trace.ID) bool) (taken, rest *observation) {
	if len(o.origin) == 0 {
		if o.stack != 0 && isTaken(o.stack) {
			return o, nil
		}
		return nil, o
	}
	part := func(keep bool) *observation {
		p := *o
		p.origin = slices.DeleteFunc(slices.Clone(o.origin), func(site *ledger.Site) bool { return isTaken(site.Stack) != keep })
		p.shares = maps.Clone(o.shares)
		maps.DeleteFunc(p.shares, func(site *ledger.Site, _ trace.Amount) bool { return isTaken(site.Stack) != keep })
		if whole := o.amount().Bytes; whole > 0 {
			p.bytesPerSecond = int64(float64(o.bytesPerSecond) * float64(p.amount().Bytes) / float64(whole))
		}
		return &p
	}
	switch taken, rest = part(true), part(false); {
	case len(taken.origin) == 0:
		return nil, o
	case len(rest.origin) == 0:
		return o, nil
	case o.sampled && isTaken(h.stackOf(o)) && (o.isGuess || 6*rest.amount().Bytes < o.amount().Bytes):
		return o, nil // the rest are bystanders that met the full heap, or small change
	case o.rejudge == nil:
		rest.cause = ""
		return taken, rest
	}
	again, notable := o.rejudge(rest.origin)
	if again.links = o.links; !notable {
		return taken, nil
	}
	return taken, &again
}
