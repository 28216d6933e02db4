package ebpf

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/symbolize/symbols"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// How long the end of a capture waits for names.
const (
	largeDebugData  = 32 << 20
	waitAfterAttach = time.Second // for the lines of a module with large debug data
	waitAfterRun    = 5 * time.Second
	longestWait     = 30 * time.Second // for the rest, which takes milliseconds unless the machine is stuck
)

// symbolizer names locations in the background. Each module has its own workers, so that none waits for
// another. A location first gets the symbol table's name, and then its lines, which can take seconds.
type symbolizer struct {
	recorder *record.Recorder
	progress chan struct{}

	mu      sync.Mutex
	modules map[*module]*moduleSymbols
	results map[trace.ID][]trace.Line
}

type moduleSymbols struct {
	table           *symbols.Table // set by the first naming
	naming, lookups symbolQueue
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

func newSymbolizer(r *record.Recorder) *symbolizer {
	return &symbolizer{recorder: r, progress: make(chan struct{}, 1), modules: map[*module]*moduleSymbols{}, results: map[trace.ID][]trace.Line{}}
}

// request asks for a location's names. Root is where the process's own debug files are.
func (sy *symbolizer) request(location trace.ID, m *module, address uint64, root string) {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	if sy.modules[m] == nil {
		sy.modules[m] = &moduleSymbols{}
	}
	ms, file, path := sy.modules[m], m.elf, m.path
	sy.enqueue(&ms.naming, []symbolRequest{{location, address}}, func(batch []symbolRequest) {
		table := sy.tableOf(ms, file, path, root)
		for _, r := range batch {
			if name := table.Name(r.address); name != "" {
				sy.answer(r.location, []trace.Line{{Function: name}})
			}
		}
		if table.DebugSize() > 0 {
			sy.mu.Lock()
			defer sy.mu.Unlock()
			sy.enqueue(&ms.lookups, batch, func(batch []symbolRequest) { sy.lookUp(table, batch) })
		}
	})
}

func (sy *symbolizer) tableOf(ms *moduleSymbols, file *elffile.File, path, root string) *symbols.Table {
	if ms.table == nil {
		table := symbols.Open(file, path, []string{root, string(os.PathSeparator)})
		sy.mu.Lock()
		defer sy.mu.Unlock()
		ms.table = table
	}
	return ms.table
}

func (sy *symbolizer) lookUp(table *symbols.Table, batch []symbolRequest) {
	defer table.Rest()
	// Then each unit is read once, and compressed data mostly in order.
	slices.SortFunc(batch, func(a, b symbolRequest) int { return cmp.Compare(a.address, b.address) })
	for _, r := range batch {
		if lines := table.Lookup(r.address); len(lines) > 0 {
			sy.answer(r.location, lines)
		}
	}
}

// enqueue is called with the lock held.
func (sy *symbolizer) enqueue(q *symbolQueue, requests []symbolRequest, work func([]symbolRequest)) {
	if q.waiting = append(q.waiting, requests...); q.isBusy {
		return
	}
	q.isBusy = true
	go func() {
		for batch := sy.take(q); len(batch) > 0; batch = sy.take(q) {
			func() {
				defer func() { _ = recover() }() // a nameless frame is better than a dead tracer
				work(batch)
			}()
		}
		select {
		case sy.progress <- struct{}{}:
		default:
		}
	}()
}

func (sy *symbolizer) take(q *symbolQueue) []symbolRequest {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	batch := q.waiting
	q.waiting, q.isBusy = nil, len(batch) > 0
	return batch
}

func (sy *symbolizer) answer(location trace.ID, lines []trace.Line) {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	sy.results[location] = lines
}

// forget reports whether a module's file is no longer needed.
func (sy *symbolizer) forget(m *module) bool {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	if ms := sy.modules[m]; ms != nil && (ms.naming.isBusy || ms.lookups.isBusy) {
		return false
	} else if ms != nil && ms.table != nil {
		ms.table.Close()
	}
	delete(sy.modules, m)
	return true
}

func (sy *symbolizer) writeSymbols() {
	sy.mu.Lock()
	results := sy.results
	sy.results = map[trace.ID][]trace.Line{}
	sy.mu.Unlock()
	for _, location := range slices.Sorted(maps.Keys(results)) {
		sy.recorder.Write(&trace.Symbol{Location: location, Lines: results[location]})
	}
}

// unfinished returns the modules that are still being read, and how long they deserve.
func (sy *symbolizer) unfinished(waitForLarge time.Duration) (paths []string, wait time.Duration) {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	for m, ms := range sy.modules {
		if ms.naming.isBusy || ms.lookups.isBusy && ms.table.DebugSize() < largeDebugData {
			paths, wait = append(paths, m.path), longestWait
		} else if ms.lookups.isBusy {
			paths, wait = append(paths, m.path), max(wait, waitForLarge)
		}
	}
	return paths, wait
}

// wait returns the modules that it gave up on.
func (sy *symbolizer) wait(waitForLarge time.Duration) []string {
	for began := time.Now(); ; {
		paths, wait := sy.unfinished(waitForLarge)
		if wait -= time.Since(began); wait <= 0 {
			return paths
		}
		select {
		case <-sy.progress:
		case <-time.After(wait):
		}
	}
}

func (sy *symbolizer) finish() {
	waitForLarge := waitAfterRun
	if sy.recorder.Ledger.Header.Attached {
		waitForLarge = waitAfterAttach
	}
	for _, path := range sy.wait(waitForLarge) {
		sy.recorder.WarnOnce(fmt.Sprintf("the debug data of %s was still being read, so some of its frames lack their lines; "+
			"`mrtrace report --debug-dir FOLDER` adds them", path))
	}
	sy.writeSymbols()
}
