package capture

import (
	"os"
	"sync"

	"github.com/mrtrace/mrtrace/internal/recorder"
	"github.com/mrtrace/mrtrace/internal/symbols"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// symbolizer names locations on a goroutine of its own, as a large library's
// debug data takes seconds to read.
type symbolizer struct {
	recorder *recorder.Recorder
	tables   map[*module]*symbols.Table // the worker's
	worker   sync.WaitGroup

	mu       sync.Mutex
	requests []symbolRequest
	working  bool
	results  []*trace.Symbol
}

type symbolRequest struct {
	location trace.ID
	module   *module
	address  uint64
	root     string
}

func newSymbolizer(r *recorder.Recorder) *symbolizer {
	return &symbolizer{recorder: r, tables: map[*module]*symbols.Table{}}
}

// request asks for a location's names. Root is where the process's own debug files are.
func (sy *symbolizer) request(location trace.ID, m *module, address uint64, root string) {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	sy.requests = append(sy.requests, symbolRequest{location, m, address, root})
	if !sy.working {
		sy.working = true
		sy.worker.Go(sy.work)
	}
}

func (sy *symbolizer) work() {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	for len(sy.requests) > 0 {
		r := sy.requests[0]
		sy.requests = sy.requests[1:]
		sy.mu.Unlock()
		lines := sy.lookup(r)
		sy.mu.Lock()
		if len(lines) > 0 {
			sy.results = append(sy.results, &trace.Symbol{Location: r.location, Lines: lines})
		}
	}
	sy.working = false
}

func (sy *symbolizer) lookup(r symbolRequest) []trace.Line {
	defer func() { _ = recover() }() // a nameless frame is better than a dead tracer
	table, known := sy.tables[r.module]
	if !known {
		sy.tables[r.module] = nil
		if file, err := r.module.elf.Clone(); err == nil {
			table = symbols.Open(file, r.module.path, []string{r.root, string(os.PathSeparator)})
			sy.tables[r.module] = table
		}
	}
	if table == nil {
		return nil
	}
	return table.Lookup(r.address)
}

func (sy *symbolizer) writeSymbols() {
	sy.mu.Lock()
	results := sy.results
	sy.results = nil
	sy.mu.Unlock()
	for _, symbol := range results {
		sy.recorder.Write(symbol)
	}
}

func (sy *symbolizer) finish() {
	sy.worker.Wait()
	sy.writeSymbols()
}
