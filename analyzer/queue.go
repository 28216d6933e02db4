package analyzer

import (
	"runtime"
)

// Traces are worked on in the background while the next ones are read. Their
// results enter the report in the order of the traces, so scheduling can't change it.

// task is the work on one trace.
type task struct {
	name  string
	trace *replayed
	// contents are kept if the trace can be postponed.
	contents []byte

	done     chan struct{}
	holdings [][]*holding // by process
	panicked any
}

// mostTasks bounds the ledgers that are in memory at once.
const mostTasks = 16

func (k *task) isPostponed() bool { return k.contents != nil && k.trace.hasOwnerlessImports() }

// enqueue judges a trace once replay, which can be nil, has read the rest of it.
func (a *Analyzer) enqueue(k *task, replay func()) {
	k.done = make(chan struct{})
	go func() {
		defer close(k.done)
		defer func() { k.panicked = recover() }()
		if replay != nil {
			replay()
		}
		if !k.isPostponed() {
			for _, p := range k.trace.reportedProcesses() {
				k.holdings = append(k.holdings, judgeProcess(k.trace, p))
			}
		}
	}()
	a.queue = append(a.queue, k)
	a.finishTasks(min(runtime.GOMAXPROCS(0), mostTasks))
}

// finishTasks waits until only so many are left.
func (a *Analyzer) finishTasks(left int) {
	for len(a.queue) > left {
		k := a.queue[0]
		a.queue[0] = nil
		a.queue = a.queue[1:]
		if <-k.done; k.panicked != nil {
			panic(k.panicked) // here, where a tracer can survive it
		}
		if !k.trace.isJoined {
			a.exports.gather(k.trace)
		}
		if k.isPostponed() {
			a.postponed = append(a.postponed, postponed{k.name, k.contents})
			continue
		}
		a.addTrace(k.name, k.trace)
		a.addProcesses(k.trace, k.holdings)
	}
}
