package trace

import (
	"encoding/binary"
	"math/bits"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// batchReader decodes a strip of events a column at a time, so that a column's runs of zeros cost next to nothing.
type batchReader struct {
	left    uint64
	columns []column
	lanes   []row
	time    time.Duration

	strip []step // what is left of room
	room  [32]step
}

// step is what a batch has of one event: its lane, its time and its row, by their fields' numbers.
type step [firstColumnField + columnCount - laneField]uint64

type column struct {
	index uint // in a step
	data  []byte
}

func (r *batchReader) start(b []byte) error {
	r.left, r.columns, r.lanes, r.time, r.strip = 0, r.columns[:0], r.lanes[:0], 0, nil
	var present uint64
	err := eachField(b, func(field wireField) error {
		if index := uint(field.number - laneField); field.number == countField {
			r.left = field.varint
		} else if index < uint(len(step{})) {
			if present&(1<<field.number) != 0 {
				return errMalformed
			}
			present, r.columns = present|1<<field.number, append(r.columns, column{index, field.bytes})
		}
		return nil
	})
	if required := uint64(1<<laneField | 1<<timeField); err != nil || r.left > maxBatchEvents || r.left > 0 && present&required != required {
		return errMalformed
	}
	return nil
}

func (r *batchReader) next(e *Event) error {
	if len(r.strip) == 0 {
		r.strip = r.room[:min(uint64(len(r.room)), r.left)]
		clear(r.strip)
		for i := range r.columns {
			if !r.columns[i].decode(r.strip) {
				return errMalformed
			}
		}
	}
	s := &r.strip[0]
	r.left, r.strip = r.left-1, r.strip[1:]
	lane, differences := s[0], (*row)(s[firstColumnField-laneField:])
	if lane > uint64(len(r.lanes)) {
		return errMalformed
	} else if lane == uint64(len(r.lanes)) {
		r.lanes = append(r.lanes, row{})
	}
	values := &r.lanes[lane]
	for i := 0; i < columnCount; i += 4 {
		values[i] += differences[i]
		values[i+1] += differences[i+1]
		values[i+2] += differences[i+2]
		values[i+3] += differences[i+3]
	}
	r.time += time.Duration(s[timeField-laneField])
	e.Time = r.time
	values.fill(e)
	return nil
}

// decode takes a varint for each step of a cleared strip.
func (c *column) decode(strip []step) (ok bool) {
	const wordSize, continues = 8, 0x8080808080808080
	data, index := c.data, c.index
	for i := 0; i < len(strip); i++ {
		word, size := uint64(continues), 0
		if len(data) >= wordSize {
			word = binary.LittleEndian.Uint64(data)
		}
		switch ends := ^word & continues; {
		case word == 0:
			size = min(wordSize, len(strip)-i)
			i += size - 1
		case ends == 0:
			if word, size = protowire.ConsumeVarint(data); size < 0 {
				return false
			}
		default:
			// Without a branch for each byte, as their number is hard to predict.
			size, word = bits.TrailingZeros64(ends)/8+1, word&(ends^(ends-1))
			word = word&0x007f007f007f007f | word&0x7f007f007f007f00>>1
			word = word&0x00003fff00003fff | word&0x3fff00003fff0000>>2
			word = word&0x000000000fffffff | word&0x0fffffff00000000>>4
		}
		if index > 0 { // the lane is no difference
			word = uint64(protowire.DecodeZigZag(word))
		}
		data, strip[i][index] = data[size:], word
	}
	c.data = data
	return true
}
