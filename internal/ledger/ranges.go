package ledger

import "iter"

// span is some addresses.
type span struct{ start, end uint64 }

func spanOf(address, length uint64) span { return span{address, max(address+length, address)} }

func (s span) size() uint64 { return s.end - s.start }

func (s span) overlap(other span) uint64 {
	if start, end := max(s.start, other.start), min(s.end, other.end); start < end {
		return end - start
	}
	return 0
}

// ranges are spans that don't overlap, each with an owner. The zero value is empty.
type ranges[T any] struct{ byStart tree[extent[T]] }

type extent[T any] struct {
	end   uint64
	owner T
}

func (rs *ranges[T]) add(s span, owner T) { rs.byStart.set(s.start, extent[T]{s.end, owner}) }

func (rs *ranges[T]) remove(s span) { rs.byStart.remove(s.start) }

// last returns the highest range that overlaps a span.
func (rs *ranges[T]) last(with span) (s span, owner T, found bool) {
	if with.start < with.end {
		if start, e, found := rs.byStart.floor(with.end - 1); found && e.end > with.start {
			return span{start, e.end}, e.owner, true
		}
	}
	return s, owner, false
}

func (rs *ranges[T]) overlaps(with span) bool {
	_, _, found := rs.last(with)
	return found
}

// overlapping yields the highest first. A range may be changed once it has been yielded.
func (rs *ranges[T]) overlapping(with span) iter.Seq2[span, T] {
	return func(yield func(span, T) bool) {
		for rest := with; ; {
			s, owner, found := rs.last(rest)
			if !found || !yield(s, owner) {
				return
			}
			rest.end = s.start
		}
	}
}

// cut takes a span out, and tells of each part taken and of how many pieces its range is left in.
func (rs *ranges[T]) cut(out span, taken func(part span, owner T, pieces int64)) {
	for s, owner := range rs.overlapping(out) {
		var pieces int64
		if s.start < out.start {
			rs.add(span{s.start, out.start}, owner)
			pieces++
		} else {
			rs.remove(s)
		}
		if s.end > out.end {
			rs.add(span{out.end, s.end}, owner)
			pieces++
		}
		taken(span{max(s.start, out.start), min(s.end, out.end)}, owner, pieces)
	}
}

// all yields the lowest first.
func (rs *ranges[T]) all(yield func(span, T) bool) {
	rs.byStart.ascend(func(start uint64, e extent[T]) bool { return yield(span{start, e.end}, e.owner) })
}
