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
	recordCost      = 1  // for any record or batch
	stackCost       = 8  // more for a Stack
	processCost     = 16 // more for a Process
	eventsPerByte   = 2  // of a batch, for each byte more
	unpackedPerByte = 32 // of any other record, for each byte more

	// freeCost is how much more the records may cost than the file has stored.
	freeCost = 64 << 10
)

// A skippable frame is Zstandard's padding: a magic number, a length, and that many bytes.
const (
	skippableMagic      = 0x184d2a50
	skippableLengthAt   = 4
	skippableHeaderSize = 8
)

var errTooDense = errors.New("it unpacks into more records than the limit for a file of this size")

// budget is what the blocks so far have stored, less what their records cost.
type budget int64

// charge adds a block, and returns the number of bytes by which the file is now too small, or 0.
func (b *budget) charge(stored int, unpacked []byte) (shortfall int) {
	*b += budget(stored - costOf(unpacked))
	return int(max(-freeCost-*b, 0))
}

// admit is for a reader, before it parses a block.
func (b *budget) admit(stored int, unpacked []byte) error {
	if shortfall := b.charge(stored, unpacked); shortfall > 0 {
		return errTooDense
	}
	return nil
}

// pad returns what a writer must add to a block's frame, so that a reader admits it however well it compressed.
func (b *budget) pad(stored int, unpacked []byte) []byte {
	shortfall := b.charge(stored, unpacked)
	if shortfall == 0 {
		return nil
	}
	frame := make([]byte, skippableHeaderSize+shortfall)
	binary.LittleEndian.PutUint32(frame, skippableMagic)
	binary.LittleEndian.PutUint32(frame[skippableLengthAt:], uint32(shortfall))
	*b += budget(len(frame))
	return frame
}

// costOf stops at what is malformed, as a reader does. It is the reader that reports that.
func costOf(block []byte) (cost int) {
	_ = eachField(block, func(record wireField) error {
		cost += costOfRecord(record)
		return nil
	})
	return cost
}

func costOfRecord(record wireField) int {
	if record.number == eventsRecord {
		return recordCost + eventsIn(record.bytes)/eventsPerByte
	}
	cost := recordCost + len(record.bytes)/unpackedPerByte
	switch recordTypes[record.number] {
	case reflect.TypeFor[Stack]():
		cost += stackCost
	case reflect.TypeFor[Process]():
		cost += processCost
	}
	return cost
}

// eventsIn takes the last count that a batch gives, as a reader does.
func eventsIn(batch []byte) (count int) {
	_ = eachField(batch, func(field wireField) error {
		if field.number == countField {
			count = int(min(field.varint, maxBatchEvents))
		}
		return nil
	})
	return count
}
