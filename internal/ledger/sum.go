package ledger

import "time"

// Sum adds histories up, to the resolution of their buckets. The sum of one is that one itself.
func Sum(parts ...History) History {
	if len(parts) == 1 {
		return parts[0]
	}
	var queue cursors
	for i, part := range parts {
		if len(part) > 0 {
			queue = append(queue, cursor{to: part[0].To, part: int32(i)})
		}
	}
	for i := len(queue)/2 - 1; i >= 0; i-- {
		queue.sink(i)
	}

	var sum History
	for len(queue) > 0 {
		next := &queue[0]
		part := parts[next.part]
		others := sum.Last().Minus(part[:next.index].Last()) // the level of all other parts
		bucket := part[next.index]
		bucket.Low = bucket.Low.Plus(others)
		bucket.High = bucket.High.Plus(others)
		bucket.Last = bucket.Last.Plus(others)
		sum.add(&bucket)

		next.index++
		if int(next.index) < len(part) {
			next.to = part[next.index].To
		} else {
			last := len(queue) - 1
			queue[0] = queue[last]
			queue = queue[:last]
		}
		queue.sink(0)
	}
	return sum
}

// cursor is the next bucket of one part.
type cursor struct {
	to          time.Duration
	part, index int32
}

func (c cursor) isBefore(other cursor) bool {
	if c.to != other.to {
		return c.to < other.to
	}
	return c.part < other.part
}

// cursors is a binary heap, with the bucket that ends first on top.
// With container/heap, a Sum of 100 to 2,000 parts takes 1.4 to 1.6 times as long.
type cursors []cursor

// sink moves an element down to its place.
func (q cursors) sink(i int) {
	for child := 2*i + 1; child < len(q); child = 2*i + 1 {
		if child+1 < len(q) && q[child+1].isBefore(q[child]) {
			child++
		}
		if !q[child].isBefore(q[i]) {
			return
		}
		q[i], q[child] = q[child], q[i]
		i = child
	}
}
