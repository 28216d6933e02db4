package trace

import (
	"encoding/binary"
	"math/bits"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

const stripEvents = 32

// batchReader returns the events of a batch. It decodes a strip of them a column at a time,
// so that a column's runs of zeros cost next to nothing.
type batchReader struct {
	left    uint64        // events that are not returned yet
	columns []column      // those that the batch has
	lanes   []row         // the latest event in each
	time    time.Duration // of the latest event

	strip  []storedEvent // what is decoded and not returned yet; it lies in buffer
	buffer [stripEvents]storedEvent
}

// storedEvent is what a batch has of one event, in the order of the fields: its lane, and then differences.
type storedEvent [rowIndex + columnCount]uint64

// The indexes in a storedEvent.
const (
	laneIndex = 0
	timeIndex = timeField - laneField
	rowIndex  = firstColumnField - laneField
)

type column struct {
	index uint   // in a storedEvent
	data  []byte // the varints that are not decoded yet
}

// start takes a new batch. It skips the columns of later releases.
func (r *batchReader) start(batch []byte) error {
	r.left = 0
	r.columns = r.columns[:0]
	r.lanes = r.lanes[:0]
	r.time = 0
	r.strip = nil

	var present [len(storedEvent{})]bool
	err := eachField(batch, func(field wireField) error {
		if field.number == countField {
			r.left = field.varint
			return nil
		}
		index := uint(field.number - laneField)
		if index >= uint(len(present)) {
			return nil
		}
		if present[index] {
			return errMalformed
		}
		present[index] = true
		r.columns = append(r.columns, column{index, field.bytes})
		return nil
	})
	isComplete := r.left == 0 || present[laneIndex] && present[timeIndex]
	if err != nil || r.left > maxBatchEvents || !isComplete {
		return errMalformed
	}
	return nil
}

// next decodes an event, of which some must be left.
func (r *batchReader) next(e *Event) error {
	if len(r.strip) == 0 {
		if err := r.decodeStrip(); err != nil {
			return err
		}
	}
	stored := &r.strip[0]
	r.strip = r.strip[1:]
	r.left--

	lane := stored[laneIndex]
	if lane > uint64(len(r.lanes)) {
		return errMalformed
	}
	if lane == uint64(len(r.lanes)) {
		r.lanes = append(r.lanes, row{})
	}
	values := &r.lanes[lane]
	differences := (*row)(stored[rowIndex:])
	// The compiler unrolls no loop, and this one runs for every event.
	const unrolled = columnCount &^ 3
	for i := 0; i < unrolled; i += 4 {
		values[i] += differences[i]
		values[i+1] += differences[i+1]
		values[i+2] += differences[i+2]
		values[i+3] += differences[i+3]
	}
	for i := unrolled; i < columnCount; i++ {
		values[i] += differences[i]
	}
	r.time += time.Duration(stored[timeIndex])
	e.Time = r.time
	values.fill(e)
	return nil
}

func (r *batchReader) decodeStrip() error {
	r.strip = r.buffer[:min(stripEvents, r.left)]
	clear(r.strip)
	for i := range r.columns {
		if !r.columns[i].decode(r.strip) {
			return errMalformed
		}
	}
	return nil
}

const (
	wordSize = 8
	// continuationBits has the bit of each byte that says that its varint goes on.
	continuationBits = 0x8080808080808080
)

// decode takes a varint for each event of a cleared strip. It looks at eight bytes at a time.
func (c *column) decode(strip []storedEvent) (ok bool) {
	data := c.data
	index := c.index
	for i := 0; i < len(strip); i++ {
		word := uint64(continuationBits) // so that the column's last bytes take the slow way
		if len(data) >= wordSize {
			word = binary.LittleEndian.Uint64(data)
		}
		lastBytes := ^word & continuationBits

		var value uint64
		var size int
		switch {
		case word == 0: // a run of zeros, which the strip has already
			size = min(wordSize, len(strip)-i)
			i += size - 1
		case lastBytes != 0:
			value, size = varintInWord(word, lastBytes)
		default:
			value, size = protowire.ConsumeVarint(data)
			if size < 0 {
				return false
			}
		}
		if index != laneIndex {
			value = uint64(protowire.DecodeZigZag(value))
		}
		strip[i][index] = value
		data = data[size:]
	}
	c.data = data
	return true
}

// varintInWord decodes the varint that a word starts with, given the top bit of each byte that ends one.
// It has no branch for each byte, as their number is hard to predict.
func varintInWord(word, lastBytes uint64) (value uint64, size int) {
	word &= lastBytes ^ (lastBytes - 1) // up to the first of them
	// Close the gaps between the groups of 7 bits, then of 14, then of 28.
	word = word&0x007f007f007f007f | word&0x7f007f007f007f00>>1
	word = word&0x00003fff00003fff | word&0x3fff00003fff0000>>2
	word = word&0x000000000fffffff | word&0x0fffffff00000000>>4
	return word, bits.TrailingZeros64(lastBytes)/8 + 1
}
