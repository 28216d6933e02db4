package trace

import (
	"encoding/binary"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// batchWriter gathers events into a batch. The zero value is empty.
type batchWriter struct {
	count  int
	time   time.Duration // of the latest event
	laneOf map[laneKey]int
	lanes  []row // the latest event in each

	laneData []byte
	timeData []byte
	columns  [columnCount][]byte
}

// laneKey is equal for events that are likely to be similar.
type laneKey struct {
	thread uint32
	stack  ID
}

func (w *batchWriter) add(e *Event) {
	lane := w.lane(laneKey{e.Thread, e.Stack})
	w.laneData = binary.AppendUvarint(w.laneData, uint64(lane))
	w.timeData = binary.AppendVarint(w.timeData, int64(e.Time-w.time))
	values := rowOf(e)
	previous := &w.lanes[lane]
	for i, value := range values {
		w.columns[i] = binary.AppendVarint(w.columns[i], int64(value-previous[i]))
	}
	*previous = values
	w.time = e.Time
	w.count++
}

// lane numbers the lanes in the order of their first use.
func (w *batchWriter) lane(key laneKey) int {
	if lane, known := w.laneOf[key]; known {
		return lane
	}
	if w.laneOf == nil {
		w.laneOf = map[laneKey]int{}
	}
	lane := len(w.lanes)
	w.laneOf[key] = lane
	w.lanes = append(w.lanes, row{})
	return lane
}

// finish returns the batch, which must not be empty, as a message, and starts a new one.
func (w *batchWriter) finish() []byte {
	message := appendVarintField(nil, countField, uint64(w.count))
	message = appendBytesField(message, laneField, w.laneData)
	message = appendBytesField(message, timeField, w.timeData)
	for i, column := range w.columns {
		isAllZeros := slices.Max(column) == 0
		if !isAllZeros {
			message = appendBytesField(message, protowire.Number(firstColumnField+i), column)
		}
	}
	w.reset()
	return message
}

// reset keeps the buffers.
func (w *batchWriter) reset() {
	w.count = 0
	w.time = 0
	clear(w.laneOf)
	w.lanes = w.lanes[:0]
	w.laneData = w.laneData[:0]
	w.timeData = w.timeData[:0]
	for i := range w.columns {
		w.columns[i] = w.columns[i][:0]
	}
}
