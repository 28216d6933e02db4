package code

import (
	"cmp"
	"maps"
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

	// costlyDebugData is the size from which a batch of lines, which starts with empty caches, is slow.
	// A job can bring new locations at any time, so its worker rests for many times that long.
	costlyDebugData = 4 << 20
	restFactor      = 30
	longestRest     = 20 * time.Second
)

// symbolizer names locations in the background. Each module has its own workers, so that none waits for
// another. A location first gets the symbol table's name, and then its lines, which can take seconds.
type symbolizer struct {
	workerEnded chan struct{}
	isAwaited   chan struct{} // closed by wait
	endRests    func()

	mu      sync.Mutex // guards what follows, and all that can change in a moduleSymbols
	modules map[*Module]*moduleSymbols
	results map[trace.ID][]trace.Line
	// postponed has the locations that get no lines until they are hastened, if their debug data has a size.
	// That is costlyDebugData, and largeDebugData once someone waits.
	postponesFrom uint64
	postponed     map[trace.ID]postponedRequest
	panicked      error // the first since the results were last taken
}

// moduleSymbols is the work on one module.
type moduleSymbols struct {
	path         string
	file         *elffile.File
	table        *symbols.Table // set by the worker of names, before there is one of lines
	names, lines symbolQueue
	// onlyNames is for an interpreter and the system's runtime. Their lines tell users nothing, and can take seconds.
	onlyNames bool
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
	isAwaited := make(chan struct{})
	return &symbolizer{
		postponesFrom: costlyDebugData,
		isAwaited:     isAwaited,
		endRests:      sync.OnceFunc(func() { close(isAwaited) }),
		postponed:     map[trace.ID]postponedRequest{},
		workerEnded:   make(chan struct{}, 1),
		modules:       map[*Module]*moduleSymbols{},
		results:       map[trace.ID][]trace.Line{},
	}
}

// request asks for a location's names. Root is where the process's own debug files are.
func (sy *symbolizer) request(location trace.ID, m *Module, address uint64, root string) {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	ms := sy.modules[m]
	if ms == nil {
		ms = &moduleSymbols{path: m.Path, file: m.ELF, onlyNames: m.isOnlyPython() || m.isSystems()}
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
	sy.mu.Lock()
	defer sy.mu.Unlock()
	for _, r := range batch {
		if _, isPostponed := sy.postponed[r.location]; isPostponed && table.DebugSize() >= sy.postponesFrom {
			sy.postponed[r.location] = postponedRequest{module: ms, address: r.address}
			continue
		}
		delete(sy.postponed, r.location)
		sy.requestLines(ms, r)
	}
}

// requestLines is called with the lock held.
func (sy *symbolizer) requestLines(ms *moduleSymbols, r symbolRequest) {
	if ms.table.DebugSize() == 0 || ms.onlyNames {
		return
	}
	sy.enqueue(&ms.lines, []symbolRequest{r}, func(batch []symbolRequest) {
		began := time.Now()
		sy.findLines(ms.table, batch)
		if ms.table.DebugSize() >= costlyDebugData {
			sy.restAfter(time.Since(began))
		}
	})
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
	maps.DeleteFunc(sy.postponed, func(_ trace.ID, r postponedRequest) bool { return r.module == ms })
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
	sy.hastenAllButLarge()
	sy.endRests()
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
