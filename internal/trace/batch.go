package trace

import "time"

// Events are stored in batches, with a column of varints for each of their fields. Every
// event is in a lane, and a column holds its difference from the lane's previous event. The
// writer gives similar events one lane, so most differences are 0 or repeat.

const maxBatchEvents = 1 << 14

// The field numbers in a batch.
const (
	countField       = 1
	laneField        = 2
	timeField        = 3 // the one column that is a difference from the batch's previous event
	firstColumnField = 4
)

// The columns, in the order of their fields. A new one goes last.
const (
	durationColumn = iota
	processColumn
	threadColumn
	opColumn
	kindColumn
	flagsColumn
	stackColumn
	deviceColumn
	handleColumn
	addressColumn
	lengthColumn
	accessColumn
	lkeyColumn
	rkeyColumn // XOR the lkey, as the two are equal on most adapters
	domainColumn
	contextColumn
	errorColumn
	descriptorColumn
	offsetColumn
	tokenColumn
	conditionColumn
	referencesColumn
	otherColumn
	sinceColumn
	weightColumn
	columnCount
)

// row is an event's value in each column. That is all of it but its time.
type row [columnCount]uint64

func rowOf(e *Event) row {
	return row{
		durationColumn:   uint64(e.Duration),
		processColumn:    uint64(e.Process),
		threadColumn:     uint64(e.Thread),
		opColumn:         uint64(e.Op),
		kindColumn:       uint64(e.Kind),
		flagsColumn:      uint64(e.Flags),
		stackColumn:      uint64(e.Stack),
		deviceColumn:     uint64(e.Device),
		handleColumn:     e.Handle,
		addressColumn:    e.Address,
		lengthColumn:     e.Length,
		accessColumn:     uint64(e.Access),
		lkeyColumn:       uint64(e.LKey),
		rkeyColumn:       uint64(e.RKey ^ e.LKey),
		domainColumn:     e.Domain,
		contextColumn:    e.Context,
		errorColumn:      uint64(uint32(e.Error)),
		descriptorColumn: uint64(uint32(e.Descriptor)),
		offsetColumn:     e.Offset,
		tokenColumn:      e.Token,
		conditionColumn:  uint64(e.Condition),
		referencesColumn: uint64(uint32(e.References)),
		otherColumn:      uint64(e.Other),
		sinceColumn:      uint64(e.Since),
		weightColumn:     uint64(e.Weight),
	}
}

// fill is the reverse of rowOf.
func (r *row) fill(e *Event) {
	e.Duration = time.Duration(r[durationColumn])
	e.Process = ID(r[processColumn])
	e.Thread = uint32(r[threadColumn])
	e.Op = Op(r[opColumn])
	e.Kind = Kind(r[kindColumn])
	e.Flags = Flags(r[flagsColumn])
	e.Stack = ID(r[stackColumn])
	e.Device = ID(r[deviceColumn])
	e.Handle = r[handleColumn]
	e.Address = r[addressColumn]
	e.Length = r[lengthColumn]
	e.Access = uint32(r[accessColumn])
	e.LKey = uint32(r[lkeyColumn])
	e.RKey = uint32(r[rkeyColumn] ^ r[lkeyColumn])
	e.Domain = r[domainColumn]
	e.Context = r[contextColumn]
	e.Error = int32(r[errorColumn])
	e.Descriptor = int32(r[descriptorColumn])
	e.Offset = r[offsetColumn]
	e.Token = r[tokenColumn]
	e.Condition = Condition(r[conditionColumn])
	e.References = int32(r[referencesColumn])
	e.Other = ID(r[otherColumn])
	e.Since = time.Duration(r[sinceColumn])
	e.Weight = uint32(r[weightColumn])
}
