package record

import (
	"reflect"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// numbering turns the ledger's IDs of processes into those of a trace that
// starts without the forgotten ones. The zero value changes nothing.
type numbering struct {
	kept    map[trace.ID]trace.ID // of the processes before that start
	last    trace.ID              // of the ledger's, at that start
	skipped trace.ID              // how many were forgotten
	event   trace.Event           // reused, so that an event costs no allocation
}

func numberingOf(processes []*ledger.Process) numbering {
	n := numbering{kept: map[trace.ID]trace.ID{}, last: lastID(processes)}
	for _, p := range processes[1:] {
		if p == forgotten {
			n.skipped++
		} else {
			n.kept[p.ID] = p.ID - n.skipped
		}
	}
	return n
}

// of returns a process's ID in the trace, or 0 if it was forgotten.
func (n *numbering) of(id trace.ID) trace.ID {
	if id > n.last {
		return id - n.skipped
	}
	return n.kept[id]
}

// apply returns a record with the trace's IDs, which is valid until the next call.
// It leaves the original as it is, since the ledger has that.
func (n *numbering) apply(record trace.Record) trace.Record {
	if n.skipped == 0 {
		return record
	}
	switch r := record.(type) {
	case *trace.Event:
		n.event = *r
		n.event.Process = n.of(r.Process)
		return &n.event
	case *trace.Process:
		renumbered := *r
		renumbered.Parent = n.of(r.Parent)
		return &renumbered
	}
	id := processOf(record)
	if id == 0 {
		return record
	}
	renumbered := reflect.New(reflect.TypeOf(record).Elem())
	renumbered.Elem().Set(reflect.ValueOf(record).Elem())
	renumbered.Elem().FieldByName("Process").SetUint(uint64(n.of(id)))
	return renumbered.Interface()
}

// processOf returns the process that a record is about, or 0.
func processOf(record trace.Record) trace.ID {
	if e, isEvent := record.(*trace.Event); isEvent {
		return e.Process
	}
	if field := reflect.ValueOf(record).Elem().FieldByName("Process"); field.IsValid() {
		return trace.ID(field.Uint())
	}
	return 0
}
