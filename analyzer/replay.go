package analyzer

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// replayed is one trace, read to its end.
type replayed struct {
	*ledger.Ledger
	damage      error
	inUse       map[*ledger.Site]trace.Amount // at a time that the options chose
	catalog     *catalog
	places      map[locationUse]*place
	stacks      map[trace.ID]*knownStack
	infos       map[stackOfKind]*stackInfo
	unplaced    trace.Loss
	sampled     []*ledger.Process // see withMallocSamples
	drawsCurves bool
	isJoined    bool // this is its second reading
	longest     time.Duration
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

// open reads as far as a trace's header.
func (a *Analyzer) open(contents io.Reader) (*replayed, *trace.Reader, error) {
	reader, err := trace.NewReader(contents)
	if err != nil {
		return nil, nil, err
	}
	t := &replayed{
		Ledger: ledger.New(), catalog: a.catalog, drawsCurves: a.options.Curves,
		places: map[locationUse]*place{}, stacks: map[trace.ID]*knownStack{}, infos: map[stackOfKind]*stackInfo{},
	}
	t.RememberExports()
	header, err := reader.Next()
	if err == nil {
		err = t.Apply(header)
	} else if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, nil, fmt.Errorf("the trace is damaged from its start, and nothing can be recovered: %w", err)
	}
	return t, reader, nil
}

func (o Options) takesSnapshot() bool { return o.InUseAt != AtPeak && o.InUseAt != AtEnd }

// choosesTimes reports whether a trace can turn out not to have what is asked for.
func (o Options) choosesTimes() bool { return o.From != 0 || o.To != 0 || o.takesSnapshot() }

// replayAhead is replay on two cores, and checks that the trace has the chosen times.
func (t *replayed) replayAhead(reader *trace.Reader, options Options, join *peerJoin) error {
	records := trace.NewReadAhead(reader)
	defer records.Close()
	t.replay(records, options, join)
	switch from := options.From; {
	case options.takesSnapshot() && options.InUseAt < t.Discarded, from > 0 && from < t.Discarded, cmp.Or(options.To, AtEnd) < t.Discarded:
		return fmt.Errorf("--max-size discarded the events of the first %s; choose a later time", units.Duration(t.Discarded))
	case t.Start < from:
		return fmt.Errorf("the trace is only %s long; choose an earlier time with --from", units.Duration(t.Now))
	}
	return nil
}

type recordSource interface{ Next() (trace.Record, error) }

// replay takes a join, or nil for a trace's first reading.
func (t *replayed) replay(records recordSource, options Options, join *peerJoin) {
	at, from, to := options.InUseAt, options.From, cmp.Or(options.To, AtEnd)
	timed, isPlain, isOver := options.takesSnapshot(), join == nil && !options.choosesTimes(), false
	for t.damage == nil {
		record, err := records.Next()
		if err != nil {
			if !errors.Is(err, io.EOF) {
				t.damage = err
			}
			break
		}
		if e, isEvent := record.(*trace.Event); isEvent && isPlain {
			t.damage = t.ApplyEvent(e)
			continue
		}
		if now, isTimed := timeOf(record); isTimed && !isOver {
			if t.Start < from && now > from {
				t.Restart(from)
			}
			if join != nil {
				join.before(t, record, min(now, to))
			}
			if timed && t.inUse == nil && now > at {
				t.takeSnapshot(at)
			}
			if isOver = now > to; isOver {
				t.damage = t.Apply(&trace.Clock{Time: to})
			}
		}
		switch r := record.(type) {
		case *trace.Checkpoint:
			t.Discarded = r.Time
		case *trace.Clock:
			t.Finished = r.Final
		}
		// Names can come long after the calls.
		if !isOver || isDefinition(record) {
			t.damage = t.Apply(record)
		}
	}
	if timed && t.inUse == nil {
		t.takeSnapshot(at)
	}
	t.unplaced, t.isJoined = t.UnplacedLoss(), join != nil
}

func (t *replayed) takeSnapshot(at time.Duration) {
	t.inUse = map[*ledger.Site]trace.Amount{}
	for _, p := range t.Processes[1:] {
		if p.Exit != nil && p.Exit.Time <= at {
			continue
		}
		for _, account := range p.Accounts {
			for _, site := range account.Sites() {
				t.inUse[site] = site.Live
			}
		}
	}
}
