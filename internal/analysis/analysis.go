// Package analysis runs traces through a line of stages. Each is a
// package under this one, and takes the values of the one before:
//
//	replay   reads a trace into a ledger
//	sites    lays that out as processes, their accounts of each kind, and the sites in those
//	growth   says whether some sites, or a total, pile up
//	rules    applies the table of rules to each account, and gives observations
//	filter   takes out what is suppressed, or known from an earlier run
//	merge    joins the observations of all processes into findings, in one report
//
// They share two more: stacks says what a stack means, and verdict has the verdicts.
// The first four work on several traces side by side, and the last two take those in order.
package analysis

import (
	"bytes"
	"fmt"
	"io"
	"runtime"
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/filter"
	"github.com/mrtrace/mrtrace/internal/analysis/merge"
	"github.com/mrtrace/mrtrace/internal/analysis/replay"
	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
)

const (
	// smallTrace is the size in bytes under which traces are read into memory, and replayed side by side.
	smallTrace = 1 << 20
	// mostTasks bounds the ledgers that are in memory at once.
	mostTasks = 16
)

// Options are the settings of the stages. The zero value is the default.
type Options struct {
	Times  replay.Options
	Filter filter.Filter
	// DebugDirs are searched for the symbols that traces lack.
	DebugDirs []string
	// MyCode is the user's, wherever it is installed.
	MyCode []stacks.Pattern
	Report merge.Options
}

// Pipeline gathers traces into one report. It works on them in the background while the next ones are read.
// Their results enter the report in the order of the traces, so scheduling can't change it.
// It is not safe for concurrent use.
type Pipeline struct {
	times   replay.Options
	catalog *stacks.Catalog
	merger  *merge.Merger

	names   map[string]string // of the traces so far, by their IDs
	head    bytes.Buffer      // room for the start of a trace
	running []*task           // oldest first
	exports replay.Exports
	// postponed traces have imports whose owners may be in others, and are read again once those are known.
	postponed []postponed
}

type postponed struct {
	name     string
	contents []byte
}

// New returns a pipeline that has no traces yet. It takes over the options' filter.
func New(options Options) *Pipeline {
	return &Pipeline{
		times:   options.Times,
		catalog: stacks.NewCatalog(options.DebugDirs, options.MyCode...),
		merger:  merge.New(options.Filter, options.Report),
		names:   map[string]string{},
		exports: replay.Exports{},
	}
}

// Add reads a trace, and is done with contents when it returns. Name is for messages. After an error,
// the report is as it was. Only if contents can seek are its imports joined to owners in other traces.
func (p *Pipeline) Add(name string, contents io.Reader) error {
	if err := p.add(name, contents); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (p *Pipeline) add(name string, contents io.Reader) error {
	reread := rereader(contents)
	p.head.Reset()
	if _, err := p.head.ReadFrom(io.LimitReader(contents, smallTrace)); err != nil {
		return err
	}
	head := bytes.Clone(p.head.Bytes())
	isSmall := len(head) < smallTrace
	var all io.Reader = bytes.NewReader(head)
	if !isSmall {
		all = io.MultiReader(all, contents)
	}
	t, err := replay.Open(all, p.catalog, p.times)
	if err != nil {
		return err
	}
	if first, isCopy := p.names[t.Header.TraceID]; isCopy {
		if first != name {
			p.finishTasks(0) // whose warnings come first
			p.merger.Warn(fmt.Sprintf("%s is the same trace as %s, and counts once", name, first))
		}
		return nil
	}

	k := &task{name: name, trace: t}
	if isSmall && reread != nil {
		k.contents = head
	}
	// A trace that lacks a chosen time is an error, so that can't wait for the background.
	k.isUnread = isSmall && !p.times.ChoosesTimes()
	if !k.isUnread {
		p.finishTasks(1)
		if err := t.ReadAhead(); err != nil {
			return err
		}
		if !isSmall && reread != nil && t.LacksOwners() {
			k.contents = reread()
		}
	}
	p.names[t.Header.TraceID] = name
	p.start(k)
	return nil
}

// rereader returns a function that reads all that contents has from here on, at
// any later time, and gives nil if that fails. It returns nil if contents can't seek.
func rereader(contents io.Reader) func() []byte {
	seeker, canSeek := contents.(io.Seeker)
	if !canSeek {
		return nil
	}
	start, err := seeker.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return func() []byte {
		if _, err := seeker.Seek(start, io.SeekStart); err != nil {
			return nil
		}
		whole, err := io.ReadAll(contents)
		if err != nil {
			return nil
		}
		return whole
	}
}

// Report returns the report on the traces so far. It must not be changed, and is good only until the next Add.
func (p *Pipeline) Report() *merge.Report {
	p.finishTasks(0)
	for _, again := range p.postponed {
		t, err := p.readWithOwners(again.contents)
		if err != nil {
			p.finishTasks(0)
			p.merger.Doubt(fmt.Sprintf("%s changed while it was read, and is left out: %v", again.name, err))
			continue
		}
		p.start(&task{name: again.name, trace: t, isSecondReading: true})
	}
	p.postponed = nil
	p.finishTasks(0)
	return p.merger.Report()
}

func (p *Pipeline) readWithOwners(contents []byte) (*replay.Trace, error) {
	t, err := replay.Open(bytes.NewReader(contents), p.catalog, p.times)
	if err != nil {
		return nil, err
	}
	t.JoinOwners(p.exports)
	return t, t.ReadAhead()
}

// task is the work on one trace.
type task struct {
	name            string
	trace           *replay.Trace
	contents        []byte // nil if the trace can't be postponed
	isUnread        bool   // but for its header
	isSecondReading bool

	done     chan struct{}
	judged   *rules.Trace // nil if the trace is postponed
	panicked any
}

func (k *task) run() {
	defer close(k.done)
	defer func() { k.panicked = recover() }()
	if k.isUnread {
		k.trace.Read()
	}
	if k.contents == nil || !k.trace.LacksOwners() {
		k.judged = rules.Apply(sites.Collect(k.trace))
	}
}

func (p *Pipeline) start(k *task) {
	k.done = make(chan struct{})
	go k.run()
	p.running = append(p.running, k)
	p.finishTasks(min(runtime.GOMAXPROCS(0), mostTasks))
}

// finishTasks merges the oldest tasks until only so many are left.
func (p *Pipeline) finishTasks(left int) {
	for len(p.running) > left {
		k := p.running[0]
		p.running = slices.Delete(p.running, 0, 1)
		<-k.done
		if k.panicked != nil {
			panic(k.panicked) // here, where a tracer can survive it
		}
		if !k.isSecondReading {
			p.exports.Add(k.trace)
		}
		if k.judged == nil {
			p.postponed = append(p.postponed, postponed{k.name, k.contents})
		} else {
			p.merger.Add(k.name, k.judged)
		}
	}
}
