package trace

import (
	"encoding/binary"
	"fmt"
	"io"
	"reflect"

	"github.com/klauspost/compress/zstd"
)

// Writer appends records to a trace. After an error it writes nothing more,
// and Flush returns that error. It is not safe for concurrent use.
type Writer struct {
	out     io.Writer
	encoder *zstd.Encoder
	block   []byte      // the records that are not written out yet
	batch   batchWriter // the events that follow those
	budget  budget
	blocks  uint32 // written out so far
	size    int64
	err     error
}

// NewWriter starts a trace. Its first record must be a Header.
func NewWriter(out io.Writer) *Writer {
	w := &Writer{out: out}
	w.encoder, w.err = sharedEncoder()
	w.write(binary.LittleEndian.AppendUint32([]byte(magic), Version))
	return w
}

// Write buffers a record, and does not keep it. A text beyond the format's limit is cut.
func (w *Writer) Write(record Record) {
	switch record := record.(type) {
	case *Event:
		w.batch.add(record)
		if w.batch.count == maxBatchEvents {
			w.endBatch()
		}
	case *Device, *Module, *Location, *Symbol, *Stack, *Cgroup:
		// Earlier events can't refer to it, so it may pass the batch and leave that whole.
		w.appendRecord(record)
	default:
		w.endBatch()
		w.appendRecord(record)
	}
	if len(w.block) >= fullBlockSize {
		w.endBlock()
	}
}

// Flush writes out everything that is buffered, and returns the first error so far.
func (w *Writer) Flush() error {
	w.endBatch()
	w.endBlock()
	return w.err
}

// Size is the number of bytes written out so far.
func (w *Writer) Size() int64 { return w.size }

func (w *Writer) appendRecord(record Record) {
	message := reflect.ValueOf(record).Elem()
	w.block = appendField(w.block, recordNumbers[message.Type()], message)
}

func (w *Writer) endBatch() {
	if w.batch.count > 0 {
		w.block = appendBytesField(w.block, eventsRecord, w.batch.finish())
	}
}

func (w *Writer) endBlock() {
	unpacked := w.block
	w.block = w.block[:0]
	if len(unpacked) == 0 || w.err != nil {
		return
	}

	// The header gets room before the data, so that a block is one write.
	block := w.encoder.EncodeAll(unpacked, make([]byte, blockHeaderSize))
	padding := w.budget.pad(len(block)-blockHeaderSize, unpacked)
	block = append(block, padding...)
	if max(len(unpacked), len(block)) > maxBlockSize {
		w.err = fmt.Errorf("a block of %d bytes is beyond the format's limit", len(unpacked))
		return
	}

	header := (*blockHeader)(block)
	stored := block[blockHeaderSize:]
	header.set(storedSizeAt, uint32(len(stored)))
	header.set(unpackedSizeAt, uint32(len(unpacked)))
	header.set(checksumAt, header.checksum(w.blocks, stored))
	w.blocks++
	w.write(block)
}

func (w *Writer) write(b []byte) {
	if w.err != nil {
		return
	}
	n, err := w.out.Write(b)
	w.size += int64(n)
	w.err = err
}
