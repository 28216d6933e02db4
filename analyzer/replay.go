package analyzer

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/symbols"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// replayed is one trace, read to its end.
type replayed struct {
	*ledger.Ledger
	damage      error
	inUse       map[*ledger.Site]trace.Amount // at a time that the options chose
	frames      map[trace.ID][]Frame
	infos       map[stackOfKind]*stackInfo
	unplaced    trace.Loss
	sampled     []*ledger.Process // see withMallocSamples
	debug       *symbols.Folders
	drawsCurves bool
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

// replay takes a join, or nil for a trace's first reading.
func (a *Analyzer) replay(contents io.Reader, join *peerJoin) (*replayed, error) {
	options := a.options
	reader, err := trace.NewReader(contents)
	if err != nil {
		return nil, err
	}
	t := &replayed{Ledger: ledger.New(), frames: map[trace.ID][]Frame{}, infos: map[stackOfKind]*stackInfo{}, debug: a.debug, drawsCurves: options.Curves}
	t.RememberExports()
	at, from, to := options.InUseAt, options.From, cmp.Or(options.To, AtEnd)
	timed, isOver := at != AtPeak && at != AtEnd, false
	for t.damage == nil {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if t.damage = err; err != nil {
			break
		}
		if now, isTimed := timeOf(record); isTimed && !isOver && t.Header != nil {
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
				t.damage = t.Apply(&trace.Clock{Time: to, Final: true})
			}
		}
		// Names can come long after the calls.
		if checkpoint, is := record.(*trace.Checkpoint); is {
			t.Discarded = checkpoint.Time
		}
		if !isOver || isDefinition(record) {
			t.damage = t.Apply(record)
		}
	}
	switch {
	case t.Header == nil:
		return nil, fmt.Errorf("the trace is damaged from its start, and nothing can be recovered: %w", cmp.Or(t.damage, io.ErrUnexpectedEOF))
	case timed && at < t.Discarded, from > 0 && from < t.Discarded, to < t.Discarded:
		return nil, fmt.Errorf("--max-size discarded the events of the first %s; choose a later time", units.Duration(t.Discarded))
	case t.Start < from:
		return nil, fmt.Errorf("the trace is only %s long; choose an earlier time with --from", units.Duration(t.Now))
	case timed && t.inUse == nil:
		t.takeSnapshot(at)
	}
	t.unplaced = t.UnplacedLoss()
	return t, nil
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
