package debuginfo

import "testing"

func TestTheCurrentUnitOutlastsTheCacheHoweverLarge(t *testing.T) {
	d := &Data{units: map[uint64]*unit{}}
	large := &unit{data: d, start: 1, bodyIsRead: true, scopes: make([]scope, 2*maxCachedItems)}
	small := &unit{data: d, start: 2, bodyIsRead: true}
	d.units[large.start] = large
	d.units[small.start] = small
	d.cachedItems = large.bodyItems()

	d.turnTo(large)
	d.dropUnits() // as looking for a name in other units can
	if d.units[large.start] != large || d.cachedItems != 0 {
		t.Errorf("the cache has %v, with %d items", d.units, d.cachedItems)
	}
	d.turnTo(small)
	if d.units[large.start] != nil || d.units[small.start] != small {
		t.Errorf("after a lookup elsewhere, the cache has %v", d.units)
	}
}
