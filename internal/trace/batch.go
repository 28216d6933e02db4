package trace

import (
	"encoding/binary"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// Events are stored in batches, a column for each field. Every event is in a
// lane, and a column holds its difference from the lane's previous event. The
// writer gives similar events one lane, so most differences are 0 or repeat.

const (
	maxBatchEvents = 1 << 14

	countField       = 1
	laneField        = 2
	timeField        = 3 // the one column that is a difference from the batch's previous event
	firstColumnField = 4
	columnCount      = 24
)

type row [columnCount]uint64

func rowOf(e *Event) row {
	return row{
		uint64(e.Duration), uint64(e.Process), uint64(e.Thread), uint64(e.Op), uint64(e.Kind), uint64(e.Flags),
		uint64(e.Stack), uint64(e.Device), e.Handle, e.Address, e.Length, uint64(e.Access),
		uint64(e.LKey), uint64(e.RKey ^ e.LKey), // the keys are equal on most adapters
		e.Domain, e.Context, uint64(uint32(e.Error)), uint64(uint32(e.Descriptor)), e.Offset,
		e.Token, uint64(e.Condition), uint64(uint32(e.References)), uint64(e.Other), uint64(e.Since),
	}
}

func (r *row) fill(e *Event) {
	e.Duration, e.Process, e.Thread, e.Op, e.Kind, e.Flags = time.Duration(r[0]), ID(r[1]), uint32(r[2]), Op(r[3]), Kind(r[4]), Flags(r[5])
	e.Stack, e.Device, e.Handle, e.Address, e.Length, e.Access = ID(r[6]), ID(r[7]), r[8], r[9], r[10], uint32(r[11])
	e.LKey, e.RKey = uint32(r[12]), uint32(r[12]^r[13])
	e.Domain, e.Context, e.Error, e.Descriptor, e.Offset = r[14], r[15], int32(r[16]), int32(r[17]), r[18]
	e.Token, e.Condition, e.References, e.Other, e.Since = r[19], Condition(r[20]), int32(r[21]), ID(r[22]), time.Duration(r[23])
}

type laneKey struct {
	thread uint32
	stack  ID
}

type batchWriter struct {
	count    int
	time     time.Duration
	laneOf   map[laneKey]int
	lanes    []row
	laneData []byte
	timeData []byte
	columns  [columnCount][]byte
}

func (w *batchWriter) add(e *Event) {
	key := laneKey{e.Thread, e.Stack}
	lane, known := w.laneOf[key]
	if !known {
		if w.laneOf == nil {
			w.laneOf = map[laneKey]int{}
		}
		lane = len(w.lanes)
		w.laneOf[key] = lane
		w.lanes = append(w.lanes, row{})
	}
	w.laneData = binary.AppendUvarint(w.laneData, uint64(lane))
	w.timeData = binary.AppendVarint(w.timeData, int64(e.Time-w.time))
	values := rowOf(e)
	for i, value := range values {
		w.columns[i] = binary.AppendVarint(w.columns[i], int64(value-w.lanes[lane][i]))
	}
	w.lanes[lane], w.time = values, e.Time
	w.count++
}

// finish returns the batch as a message and starts a new one.
func (w *batchWriter) finish() []byte {
	b := appendVarintField(nil, countField, uint64(w.count))
	b = appendBytesField(b, laneField, w.laneData)
	b = appendBytesField(b, timeField, w.timeData)
	for i, column := range w.columns {
		if slices.Max(column) != 0 {
			b = appendBytesField(b, protowire.Number(firstColumnField+i), column)
		}
		w.columns[i] = column[:0]
	}
	clear(w.laneOf)
	w.count, w.time, w.lanes, w.laneData, w.timeData = 0, 0, w.lanes[:0], w.laneData[:0], w.timeData[:0]
	return b
}
