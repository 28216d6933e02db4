package trace

import (
	"encoding/binary"
	"errors"
	"reflect"
)

// The limits keep a small file from standing for gigabytes. docs/trace-format.md lists them.
const (
	maxListLength  = 1 << 16
	maxTextLength  = 16 << 10
	maxStackLength = 1 << 13
	// MaxLines is the most lines, and so inlined calls, that a Symbol has.
	MaxLines = 128
)

func listLimit(list reflect.Type) int {
	switch list {
	case reflect.TypeFor[[]ID]():
		return maxStackLength
	case reflect.TypeFor[[]Line]():
		return MaxLines
	}
	return maxListLength
}

// Each record has a cost in stored bytes, which follows the memory that a reader needs for it.
// Real records take more space than that, as their times don't compress.
const (
	freeCost         = 64 << 10
	eventsPerByte    = 2
	unpackedPerByte  = 32
	recordCost       = 1
	stackCost        = 8
	processCost      = 16
	stackField       = 7
	processField     = 8
	skippableMagic   = 0x184d2a50
	skippableMinimum = 8
)

var errTooDense = errors.New("it unpacks into more records than the limit for a file of this size")

// balance is what the blocks so far have stored, less what their records cost.
type balance int64

// admit is for a reader, before it parses a block.
func (b *balance) admit(stored int, unpacked []byte) error {
	if *b += balance(stored - costOf(unpacked)); *b < -freeCost {
		return errTooDense
	}
	return nil
}

// padding is what a writer adds to a block's frame, so that a reader admits it however well it compressed.
func (b *balance) padding(stored int, unpacked []byte) []byte {
	if b.admit(stored, unpacked) == nil {
		return nil
	}
	frame := make([]byte, skippableMinimum-freeCost-*b)
	binary.LittleEndian.PutUint32(frame, skippableMagic)
	binary.LittleEndian.PutUint32(frame[4:], uint32(len(frame)-skippableMinimum))
	*b += balance(len(frame))
	return frame
}

// costOf stops at what is malformed, as a reader does.
func costOf(block []byte) (cost int) {
	for len(block) > 0 {
		record, rest, err := cutField(block)
		if err != nil {
			break
		}
		block = rest
		switch record.number {
		case eventsField:
			cost += eventsIn(record.bytes) / eventsPerByte
		case stackField:
			cost += stackCost
		case processField:
			cost += processCost
		}
		cost += recordCost
		if record.number != eventsField {
			cost += len(record.bytes) / unpackedPerByte
		}
	}
	return cost
}

func eventsIn(batch []byte) (count int) {
	for len(batch) > 0 {
		field, rest, err := cutField(batch)
		if err != nil {
			break
		} else if field.number == countField {
			count = int(min(field.varint, maxBatchEvents))
		}
		batch = rest
	}
	return count
}
