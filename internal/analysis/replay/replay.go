// Package replay is the first stage of the analysis. It reads a trace into a ledger:
// all of it or a stretch, and of a damaged trace the sound start.
package replay

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// Special values of Options.InUseAt.
const (
	AtPeak time.Duration = 0             // each process's own peak of each kind
	AtEnd  time.Duration = math.MaxInt64 // when each process ended, or the trace did
)

// Options choose the times that a replay is about. They count from the start of the trace.
type Options struct {
	// From and To limit it to a stretch, as if a tracer had attached and detached then. A To of 0 is the end.
	From, To time.Duration
	// InUseAt is the time of Trace.InUse.
	InUseAt time.Duration
}

// ChoosesTimes reports whether a trace can turn out not to have what is asked for.
func (o Options) ChoosesTimes() bool { return o.From != 0 || o.To != 0 || o.takesSnapshot() }

func (o Options) takesSnapshot() bool { return o.InUseAt != AtPeak && o.InUseAt != AtEnd }

func (o Options) end() time.Duration { return cmp.Or(o.To, AtEnd) }

// Trace is one trace. After Open it has its header, and after Read or ReadAhead all
// the rest. It is not safe for concurrent use.
type Trace struct {
	*ledger.Ledger
	// StackTable resolves the ledger's stack numbers.
	StackTable *stacks.Table
	// Damage is why the trace could not be read to its end, or nil.
	Damage error

	options  Options
	reader   *trace.Reader
	owners   *ownerJoin                    // nil unless JoinOwners was called
	snapshot map[*ledger.Site]trace.Amount // what was live at options.InUseAt
	isPastTo bool
}

// Open reads as far as a trace's header. It fails if contents is no trace, or is damaged from its start.
func Open(contents io.Reader, catalog *stacks.Catalog, options Options) (*Trace, error) {
	reader, err := trace.NewReader(contents)
	if err != nil {
		return nil, err
	}
	t := &Trace{Ledger: ledger.New(), options: options, reader: reader}
	t.StackTable = catalog.NewTable(t.Ledger)
	t.RememberExports()
	if err := t.readHeader(); err != nil {
		return nil, fmt.Errorf("the trace is damaged from its start, and nothing can be recovered: %w", err)
	}
	return t, nil
}

func (t *Trace) readHeader() error {
	header, err := t.reader.Next()
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	if err != nil {
		return err
	}
	return t.Apply(header)
}

// Read reads the rest of the trace on one core. It does not check that the trace has the chosen times.
func (t *Trace) Read() { t.readFrom(t.reader) }

// ReadAhead reads the rest of the trace on two cores. It fails only if the trace lacks a chosen time.
func (t *Trace) ReadAhead() error {
	records := trace.NewReadAhead(t.reader)
	defer records.Close()
	t.readFrom(records)

	o := t.options
	lacksSnapshot := o.takesSnapshot() && o.InUseAt < t.Discarded
	lacksStart := o.From > 0 && o.From < t.Discarded
	if lacksSnapshot || lacksStart || o.end() < t.Discarded {
		return fmt.Errorf("--max-size discarded the events of the first %s; choose a later time",
			units.Duration(t.Discarded))
	}
	if t.Start < o.From {
		return fmt.Errorf("the trace is only %s long; choose an earlier time with --from", units.Duration(t.Now))
	}
	return nil
}

// InUse returns what a site held at Options.InUseAt.
func (t *Trace) InUse(site *ledger.Site) trace.Amount {
	switch t.options.InUseAt {
	case AtPeak:
		return site.AtPeak
	case AtEnd:
		return site.Live
	}
	return t.snapshot[site]
}

type recordSource interface{ Next() (trace.Record, error) }

func (t *Trace) readFrom(records recordSource) {
	t.reader = nil // its buffers need not live as long as the ledger
	ignoresTimes := t.owners == nil && !t.options.ChoosesTimes()
	for t.Damage == nil {
		record, err := records.Next()
		if err != nil {
			if !errors.Is(err, io.EOF) {
				t.Damage = err
			}
			break
		}
		// Nearly all records are events, so they get a short way.
		if e, isEvent := record.(*trace.Event); isEvent && ignoresTimes {
			t.Damage = t.ApplyEvent(e)
		} else {
			t.applyInStretch(record)
		}
	}
	t.takeSnapshot()
}

// applyInStretch applies a record, unless it comes after the chosen stretch.
func (t *Trace) applyInStretch(record trace.Record) {
	if now, isTimed := timeOf(record); isTimed && !t.isPastTo {
		t.advance(now, record)
	}
	switch r := record.(type) {
	case *trace.Checkpoint:
		t.Discarded = r.Time
	case *trace.Clock:
		t.Finished = r.Final
	}
	// Names can come long after the calls.
	if !t.isPastTo || isDefinition(record) {
		t.Damage = t.Apply(record)
	}
}

// advance does what is due before the next record, which happened now.
func (t *Trace) advance(now time.Duration, next trace.Record) {
	o := t.options
	if t.Start < o.From && now > o.From {
		t.Restart(o.From)
	}
	if t.owners != nil {
		t.owners.before(t, next, min(now, o.end()))
	}
	if now > o.InUseAt {
		t.takeSnapshot()
	}
	if now > o.end() {
		t.isPastTo = true
		t.Damage = t.Apply(&trace.Clock{Time: o.end()})
	}
}

// takeSnapshot notes what is live, if the options ask for that and it has not been noted yet.
func (t *Trace) takeSnapshot() {
	if !t.options.takesSnapshot() || t.snapshot != nil {
		return
	}
	t.snapshot = map[*ledger.Site]trace.Amount{}
	for _, p := range t.Processes[1:] {
		if p.Exit != nil && p.Exit.Time <= t.options.InUseAt {
			continue
		}
		for _, account := range p.Accounts {
			for _, site := range account.Sites() {
				t.snapshot[site] = site.Live
			}
		}
	}
}

// timeOf is when a record happened. Definitions have no time.
func timeOf(record trace.Record) (at time.Duration, isTimed bool) {
	switch r := record.(type) {
	case *trace.Event:
		return r.Time, true
	case *trace.Process:
		return r.Time, true
	case *trace.Exit:
		return r.Time, true
	case *trace.Clock:
		return r.Time, true
	case *trace.Sample:
		return r.Time, true
	}
	return 0, false
}

func isDefinition(record trace.Record) bool {
	switch record.(type) {
	case *trace.Device, *trace.Module, *trace.Location, *trace.Symbol, *trace.Stack:
		return true
	}
	return false
}
