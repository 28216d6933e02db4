package probes

import "github.com/mrtrace/mrtrace/internal/trace"

// Table has a row for every probed function, and must not be changed. A row's index is its number
// in the BPF programs, and is in no trace. Where two symbols are one function, the first row names it.
var Table = tableOf(verbs, verbsObjects, rdmacm, mlx5, cuda, gdrcopy, heap)

// library is the rows of one library.
type library struct {
	name string
	rows []Probe
	// common, unless nil, fills in each row with what all of them have in common.
	common func(*Probe)
	// refine, unless nil, runs for every call, after the row's own Refine.
	refine func(*trace.Event, *Values)
}

func tableOf(libraries ...library) []Probe {
	var table []Probe
	for _, l := range libraries {
		for _, row := range l.rows {
			table = append(table, l.expand(row)...)
		}
	}
	return table
}

// expand completes a row, and returns it with a copy for each of its aliases.
func (l library) expand(row Probe) []Probe {
	row.Library = l.name
	row.Refine = inTurn(row.Refine, l.refine)
	if l.common != nil {
		l.common(&row)
	}
	aliases := row.aliases
	row.aliases = nil
	rows := []Probe{row}
	for _, alias := range aliases {
		row.Symbol = alias
		rows = append(rows, row)
	}
	return rows
}

// inTurn joins two Refine functions, either of which may be nil.
func inTurn(first, second func(*trace.Event, *Values)) func(*trace.Event, *Values) {
	if first == nil {
		return second
	}
	if second == nil {
		return first
	}
	return func(e *trace.Event, v *Values) {
		first(e, v)
		second(e, v)
	}
}
