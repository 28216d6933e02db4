package merge

import (
	"cmp"
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// ranked puts the gravest verdict first, and within that what runs out soonest, but suspects last.
// A finding is followed by those that are linked to it.
func (fs *findings) ranked() []Finding {
	finished := map[*joined]*Finding{}
	for _, j := range fs.order {
		finished[j] = new(j.finish())
	}
	byHarm := slices.Clone(fs.order)
	slices.SortStableFunc(byHarm, func(a, b *joined) int { return compareHarm(finished[b], finished[a]) })

	var ranked []Finding
	index := map[*joined]int{}
	for _, j := range byHarm {
		for _, next := range j.withPeers() {
			if _, isPlaced := index[next]; !isPlaced {
				index[next] = len(ranked)
				ranked = append(ranked, *finished[next])
			}
		}
	}
	for j, i := range index {
		var linked []int
		for _, other := range j.linked() {
			linked = append(linked, index[other])
		}
		ranked[i].Linked = sortedSet(linked)
	}
	return ranked
}

func compareHarm(a, b *Finding) int {
	return cmp.Or(
		cmp.Compare(a.Verdict.Gravity(), b.Verdict.Gravity()),
		cmp.Compare(certainty(a), certainty(b)),
		cmp.Compare(harm(a), harm(b)),
		sites.CompareAmounts(a.Amount, b.Amount),
	)
}

func certainty(f *Finding) int {
	if f.Unconfirmed {
		return 0
	}
	return 1
}

// harm is the part of its room that growth uses up in a second.
// Where no limit is known, a node's usual memory stands in.
func harm(f *Finding) float64 {
	const usualRoom = 64 << 30
	ofUsualRoom := float64(f.BytesPerSecond) / usualRoom
	if f.Limit == "" {
		return ofUsualRoom
	}
	return max(1/max(f.SecondsToLimit, 0.1), ofUsualRoom)
}

// withPeers returns the finding and those that are linked to it, as grave and as certain, in the order of a report.
func (f *joined) withPeers() []*joined {
	peers := slices.DeleteFunc(f.linked(), func(other *joined) bool {
		return other.Verdict != f.Verdict || other.Unconfirmed != f.Unconfirmed
	})
	// Pinned pages can't be swapped out, so registrations come before their buffers.
	if f.Kind == trace.KindHost.String() {
		return append(peers, f)
	}
	return slices.Insert(peers, 0, f)
}

func (f *joined) linked() (others []*joined) {
	for _, l := range f.links {
		for _, other := range l.findings {
			if other != f && !slices.Contains(others, other) {
				others = append(others, other)
			}
		}
	}
	return others
}
