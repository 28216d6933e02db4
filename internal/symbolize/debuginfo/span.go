package debuginfo

import (
	"cmp"
	"math"
	"slices"
	"sort"
)

// span is a range of addresses, from low up to but not including high.
type span struct{ low, high uint64 }

func (s span) start() uint64 { return s.low }

func (s span) contains(address uint64) bool { return s.low <= address && address < s.high }

// isCode reports whether the span has any code that is in the file.
func (s span) isCode() bool { return !isTombstone(s.low) && s.low < s.high }

// isTombstone recognises the addresses that linkers give to the code that they drop: 0, 1, -1 and -2.
func isTombstone(address uint64) bool { return address <= 1 || address >= math.MaxUint64-1 }

// spanning is a type that embeds a span.
type spanning interface {
	start() uint64
	contains(address uint64) bool
}

func sortByAddress[T spanning](list []T) {
	slices.SortStableFunc(list, func(a, b T) int { return cmp.Compare(a.start(), b.start()) })
}

// covering searches a sorted list. It returns the last element that starts at
// or before an address, if that contains the address, and otherwise nil.
func covering[T spanning](list []T, address uint64) *T {
	after := sort.Search(len(list), func(i int) bool { return list[i].start() > address })
	if after == 0 || !list[after-1].contains(address) {
		return nil
	}
	return &list[after-1]
}
