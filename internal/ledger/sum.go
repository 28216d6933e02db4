package ledger

import (
	"container/heap"
	"time"
)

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
	heap.Init(&queue)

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
		if int(next.index) == len(part) {
			heap.Pop(&queue)
			continue
		}
		next.to = part[next.index].To
		heap.Fix(&queue, 0)
	}
	return sum
}

// cursor is the next bucket of one part.
type cursor struct {
	to          time.Duration
	part, index int32
}

// cursors is a heap, with the bucket that ends first on top.
type cursors []cursor

func (q *cursors) Len() int { return len(*q) }

func (q *cursors) Less(i, j int) bool {
	a := &(*q)[i]
	b := &(*q)[j]
	if a.to != b.to {
		return a.to < b.to
	}
	return a.part < b.part
}

func (q *cursors) Swap(i, j int) { (*q)[i], (*q)[j] = (*q)[j], (*q)[i] }

func (q *cursors) Push(c any) { *q = append(*q, c.(cursor)) }

// Pop returns nothing, as Sum has no use for it.
func (q *cursors) Pop() any {
	*q = (*q)[:len(*q)-1]
	return nil
}
