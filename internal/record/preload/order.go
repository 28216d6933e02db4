package preload

import (
	"container/heap"
	"time"
)

// writeInOrder writes the calls in some open rings by their times, since one process's import or mapping
// means something only after another's export. The rings were opened one after another, so only what is older
// than the first opening is sure to be in them. The rest waits, unless it is the last of a process.
func writeInOrder(writers []*callWriter, firstOpening time.Duration, fail func(*callWriter, error)) {
	var queue callQueue
	for _, w := range writers {
		if at, isDue := w.next(firstOpening); isDue {
			queue = append(queue, dueCall{w, at})
		}
	}
	heap.Init(&queue)
	for len(queue) > 0 {
		w := queue[0].writer
		if err := w.ring.take(&w.call, w.write); err != nil {
			fail(w, err)
			heap.Pop(&queue)
		} else if at, isDue := w.next(firstOpening); isDue {
			queue[0].at = at
			heap.Fix(&queue, 0)
		} else {
			heap.Pop(&queue)
		}
	}
}

// next returns the time of the ring's next call, and whether there is one for this pass.
func (w *callWriter) next(firstOpening time.Duration) (at time.Duration, isDue bool) {
	ended := w.ring.peek()
	at = w.clock.toTrace(ended)
	isImpossible := at > w.now // it would hold up the ring for as long as the process likes
	return at, ended != 0 && (at <= firstOpening || isImpossible || w.ring.hasEnded)
}

// dueCall stands for the next call in a writer's ring.
type dueCall struct {
	writer *callWriter
	at     time.Duration
}

// callQueue is a heap, earliest first.
type callQueue []dueCall

func (q callQueue) Len() int           { return len(q) }
func (q callQueue) Less(i, j int) bool { return q[i].at < q[j].at }
func (q callQueue) Swap(i, j int)      { q[i], q[j] = q[j], q[i] }
func (q *callQueue) Push(x any)        { *q = append(*q, x.(dueCall)) }

func (q *callQueue) Pop() any {
	*q = (*q)[:len(*q)-1]
	return nil
}
