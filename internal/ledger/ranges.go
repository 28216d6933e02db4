package ledger

import "iter"

// span is the addresses from start up to, and without, end.
type span struct{ start, end uint64 }

// spanOf is empty where the end would overflow.
func spanOf(address, length uint64) span { return span{address, max(address+length, address)} }

func (s span) isEmpty() bool { return s.start >= s.end }

// size is for a span that does not end before it starts.
func (s span) size() uint64 { return s.end - s.start }

func (s span) contains(other span) bool { return s.start <= other.start && other.end <= s.end }

func (s span) intersect(other span) span {
	return span{max(s.start, other.start), min(s.end, other.end)}
}

// overlap is the number of addresses that two spans have in common.
func (s span) overlap(other span) uint64 {
	common := s.intersect(other)
	if common.isEmpty() {
		return 0
	}
	return common.size()
}

// ranges are spans that don't overlap, each with an owner. The zero value is empty.
type ranges[T any] struct{ byStart tree[extent[T]] }

type extent[T any] struct {
	end   uint64
	owner T
}

// add takes a span that overlaps none, or replaces the one with the same start.
func (rs *ranges[T]) add(s span, owner T) { rs.byStart.set(s.start, extent[T]{s.end, owner}) }

// remove takes out the range that starts where a span does.
func (rs *ranges[T]) remove(s span) { rs.byStart.remove(s.start) }

func (rs *ranges[T]) clone() ranges[T] { return ranges[T]{rs.byStart.clone()} }

// last returns the highest range that overlaps a span.
func (rs *ranges[T]) last(with span) (s span, owner T, found bool) {
	if with.isEmpty() {
		return s, owner, false
	}
	start, e, found := rs.byStart.floor(with.end - 1)
	if !found || e.end <= with.start {
		return s, owner, false
	}
	return span{start, e.end}, e.owner, true
}

func (rs *ranges[T]) overlaps(with span) bool {
	_, _, found := rs.last(with)
	return found
}

// overlapping yields the highest first. A range may be changed once it has been yielded.
func (rs *ranges[T]) overlapping(with span) iter.Seq2[span, T] {
	return func(yield func(span, T) bool) {
		rest := with
		for {
			s, owner, found := rs.last(rest)
			if !found || !yield(s, owner) {
				return
			}
			rest.end = s.start
		}
	}
}

// cut takes a span out. It tells of each part taken, and in how many pieces (0 to 2) its range is left.
func (rs *ranges[T]) cut(out span, taken func(part span, owner T, piecesLeft int64)) {
	for s, owner := range rs.overlapping(out) {
		var piecesLeft int64
		if s.start < out.start {
			rs.add(span{s.start, out.start}, owner)
			piecesLeft++
		} else {
			rs.remove(s)
		}
		if s.end > out.end {
			rs.add(span{out.end, s.end}, owner)
			piecesLeft++
		}
		taken(s.intersect(out), owner, piecesLeft)
	}
}

// all yields the lowest first. The ranges must not change meanwhile.
func (rs *ranges[T]) all(yield func(span, T) bool) {
	rs.byStart.ascend(func(start uint64, e extent[T]) bool { return yield(span{start, e.end}, e.owner) })
}
