package record

import (
	"testing"

	"github.com/mrtrace/mrtrace/internal/trace"
)

func TestPickedPagesAreSpreadOverASitesMappings(t *testing.T) {
	const (
		small  = 1 << 20
		large  = 3 << 20
		first  = 1 << 30
		second = 2 << 30
	)
	pages := newSitePages(trace.SiteResidency{Mapped: small + large})
	pages.pickFrom(first, small)
	pages.pickFrom(second, large)
	var inFirst, inSecond int
	for _, address := range pages.addresses {
		switch {
		case first <= address && address < first+small:
			inFirst++
		case second <= address && address < second+large:
			inSecond++
		default:
			t.Errorf("%#x is in neither", address)
		}
	}
	if inFirst != pagesPerSite/4 || inSecond != pagesPerSite*3/4 {
		t.Errorf("they have %d and %d", inFirst, inSecond)
	}
}
