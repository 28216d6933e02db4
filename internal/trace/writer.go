package trace

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"reflect"
	"sync"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/encoding/protowire"
)

// Version is the format version that this release writes.
const Version = 1

const (
	// The line ends and the high bit show up a transfer that mangled the file.
	magic = "\x89MRT\r\n\x1a\n"

	blockHeaderSize = 12
	maxBlockSize    = 16 << 20 // both stored and unpacked
	fullBlockSize   = 256 << 10
)

var (
	castagnoli    = crc32.MakeTable(crc32.Castagnoli)
	recordNumbers = map[reflect.Type]protowire.Number{}
)

func init() {
	for number, record := range recordTypes {
		recordNumbers[reflect.TypeOf(record)] = protowire.Number(number)
	}
}

// blockChecksum covers the block's place in the file too, so that blocks can't
// be dropped, repeated or swapped unnoticed.
func blockChecksum(index uint32, sizes, data []byte) uint32 {
	return crc32.Update(crc32.Update(index, castagnoli, sizes), castagnoli, data)
}

// Writer appends records to a trace. After an error it writes nothing more,
// and Flush returns that error. It is not safe for concurrent use.
type Writer struct {
	out     io.Writer
	encoder *zstd.Encoder
	block   []byte
	batch   batchWriter
	balance balance
	blocks  uint32
	size    int64
	err     error
}

// encoder serves all writers, two at a time, as it takes megabytes.
var encoder = sync.OnceValues(func() (*zstd.Encoder, error) {
	return zstd.NewWriter(nil, zstd.WithEncoderConcurrency(2), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20), zstd.WithLowerEncoderMem(true))
})

// NewWriter starts a trace. Its first record must be a Header.
func NewWriter(out io.Writer) *Writer {
	w := &Writer{out: out}
	w.encoder, w.err = encoder()
	w.write(binary.LittleEndian.AppendUint32([]byte(magic), Version))
	return w
}

// Write buffers a record, and does not keep it.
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

// Flush writes out everything that is buffered.
func (w *Writer) Flush() error {
	w.endBatch()
	w.endBlock()
	return w.err
}

// Size is the number of bytes written out so far.
func (w *Writer) Size() int64 { return w.size }

func (w *Writer) appendRecord(record Record) {
	w.block = appendField(w.block, recordNumbers[reflect.TypeOf(record)], reflect.ValueOf(record).Elem())
}

func (w *Writer) endBatch() {
	if w.batch.count > 0 {
		w.block = appendBytesField(w.block, eventsField, w.batch.finish())
	}
}

func (w *Writer) endBlock() {
	block := w.block
	w.block = w.block[:0]
	if len(block) == 0 || w.err != nil {
		return
	}
	out := w.encoder.EncodeAll(block, make([]byte, blockHeaderSize))
	out = append(out, w.balance.padding(len(out)-blockHeaderSize, block)...)
	if max(len(block), len(out)) > maxBlockSize {
		w.err = fmt.Errorf("a block of %d bytes is beyond the format's limit", len(block))
		return
	}
	binary.LittleEndian.PutUint32(out, uint32(len(out)-blockHeaderSize))
	binary.LittleEndian.PutUint32(out[4:], uint32(len(block)))
	binary.LittleEndian.PutUint32(out[8:], blockChecksum(w.blocks, out[:8], out[blockHeaderSize:]))
	w.blocks++
	w.write(out)
}

func (w *Writer) write(b []byte) {
	if w.err == nil {
		var n int
		n, w.err = w.out.Write(b)
		w.size += int64(n)
	}
}
