package code

import (
	"cmp"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/mrtrace/mrtrace/internal/record/fault"
	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/symbolize/symbols"
	"github.com/mrtrace/mrtrace/internal/trace"
)

const (
	// largeDebugData is the size from which a module's lines can take seconds.
	largeDebugData = 32 << 20
	// longestWait is for all else, which takes milliseconds unless the machine is stuck.
	longestWait = 30 * time.Second
)

// symbolizer names locations in the background. Each module has its own workers, so that none waits for
// another. A location first gets the symbol table's name, and then its lines, which can take seconds.
type symbolizer struct {
	workerEnded chan struct{}

	mu       sync.Mutex // guards what follows, and all that can change in a moduleSymbols
	modules  map[*Module]*moduleSymbols
	results  map[trace.ID][]trace.Line
	panicked error // the first since the results were last taken
}

// moduleSymbols is the work on one module.
type moduleSymbols struct {
	path         string
	file         *elffile.File
	table        *symbols.Table // set by the worker of names, before there is one of lines
	names, lines symbolQueue
}

// symbolQueue has a worker while it is busy.
type symbolQueue struct {
	waiting []symbolRequest
	isBusy  bool
}

type symbolRequest struct {
	location trace.ID
	address  uint64
}

func newSymbolizer() *symbolizer {
	return &symbolizer{
		workerEnded: make(chan struct{}, 1),
		modules:     map[*Module]*moduleSymbols{},
		results:     map[trace.ID][]trace.Line{},
	}
}

// request asks for a location's names. Root is where the process's own debug files are.
func (sy *symbolizer) request(location trace.ID, m *Module, address uint64, root string) {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	ms := sy.modules[m]
	if ms == nil {
		ms = &moduleSymbols{path: m.Path, file: m.ELF}
		sy.modules[m] = ms
	}
	requests := []symbolRequest{{location, address}}
	sy.enqueue(&ms.names, requests, func(batch []symbolRequest) { sy.findNames(ms, root, batch) })
}

// findNames answers from the symbol table, and passes the batch on to findLines.
func (sy *symbolizer) findNames(ms *moduleSymbols, root string, batch []symbolRequest) {
	table := sy.tableOf(ms, root)
	for _, r := range batch {
		if name := table.Name(r.address); name != "" {
			sy.answer(r.location, []trace.Line{{Function: name}})
		}
	}
	if table.DebugSize() > 0 {
		sy.mu.Lock()
		defer sy.mu.Unlock()
		sy.enqueue(&ms.lines, batch, func(batch []symbolRequest) { sy.findLines(table, batch) })
	}
}

func (sy *symbolizer) tableOf(ms *moduleSymbols, root string) *symbols.Table {
	if ms.table == nil {
		table := symbols.Open(ms.file, ms.path, []string{root, string(os.PathSeparator)})
		sy.mu.Lock()
		defer sy.mu.Unlock()
		ms.table = table
	}
	return ms.table
}

func (sy *symbolizer) findLines(table *symbols.Table, batch []symbolRequest) {
	defer table.DropCaches()
	// Then each unit is read once, and compressed data mostly in order.
	slices.SortFunc(batch, func(a, b symbolRequest) int { return cmp.Compare(a.address, b.address) })
	for _, r := range batch {
		if lines := table.Lookup(r.address); len(lines) > 0 {
			sy.answer(r.location, lines)
		}
	}
}

// enqueue starts a worker if the queue has none. It is called with the lock held.
func (sy *symbolizer) enqueue(q *symbolQueue, requests []symbolRequest, work func([]symbolRequest)) {
	q.waiting = append(q.waiting, requests...)
	if !q.isBusy {
		q.isBusy = true
		go sy.serve(q, work)
	}
}

// serve is a queue's worker.
func (sy *symbolizer) serve(q *symbolQueue, work func([]symbolRequest)) {
	for batch := sy.takeBatch(q); len(batch) > 0; batch = sy.takeBatch(q) {
		if err := fault.Catch(func() { work(batch) }); err != nil {
			sy.notePanic(err)
		}
	}
	select {
	case sy.workerEnded <- struct{}{}:
	default:
	}
}

func (sy *symbolizer) takeBatch(q *symbolQueue) []symbolRequest {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	batch := q.waiting
	q.waiting = nil
	q.isBusy = len(batch) > 0
	return batch
}

func (sy *symbolizer) answer(location trace.ID, lines []trace.Line) {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	sy.results[location] = lines
}

func (sy *symbolizer) notePanic(err error) {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	sy.panicked = cmp.Or(sy.panicked, err)
}

func (sy *symbolizer) takeResults() (map[trace.ID][]trace.Line, error) {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	results := sy.results
	err := sy.panicked
	sy.results = map[trace.ID][]trace.Line{}
	sy.panicked = nil
	return results, err
}

// release forgets a module, unless its file is still being read.
func (sy *symbolizer) release(m *Module) bool {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	ms := sy.modules[m]
	if ms == nil {
		return true
	}
	if ms.names.isBusy || ms.lines.isBusy {
		return false
	}
	if ms.table != nil {
		ms.table.Close()
	}
	delete(sy.modules, m)
	return true
}

// unfinished returns the modules that are still being read, and how long they deserve.
func (sy *symbolizer) unfinished(waitForLarge time.Duration) (paths []string, wait time.Duration) {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	for _, ms := range sy.modules {
		if !ms.names.isBusy && !ms.lines.isBusy {
			continue
		}
		paths = append(paths, ms.path)
		if ms.names.isBusy || ms.table.DebugSize() < largeDebugData {
			wait = longestWait
		} else {
			wait = max(wait, waitForLarge)
		}
	}
	return paths, wait
}

// wait returns the modules that it gave up on.
func (sy *symbolizer) wait(waitForLarge time.Duration) []string {
	began := time.Now()
	for {
		paths, deserved := sy.unfinished(waitForLarge)
		left := deserved - time.Since(began)
		if left <= 0 {
			return paths
		}
		select {
		case <-sy.workerEnded:
		case <-time.After(left):
		}
	}
}
