package trace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/encoding/protowire"
)

// ErrNotTrace means that a file does not start as a trace does.
var ErrNotTrace = errors.New("not an mrtrace trace; give a .mrt file that `mrtrace run` or `mrtrace attach` wrote")

var errEmpty = errors.New("the file is empty: mrtrace was killed, or the disk was full, before it wrote anything")

var decoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxBlockSize))
})

// Reader reads the records of a trace in order.
type Reader struct {
	in       io.Reader
	offset   int64 // of the current block
	next     int64
	blocks   uint32
	stored   []byte
	unpacked []byte
	rest     []byte
	batch    batchReader
	event    Event
	balance  balance
}

// NewReader checks the start of a trace.
func NewReader(in io.Reader) (*Reader, error) {
	start := make([]byte, len(magic)+4)
	_, err := io.ReadFull(in, start)
	switch {
	case errors.Is(err, io.EOF):
		return nil, errEmpty
	case isCut(err), err == nil && string(start[:len(magic)]) != magic:
		return nil, ErrNotTrace
	case err != nil:
		return nil, err
	}
	if version := binary.LittleEndian.Uint32(start[len(magic):]); version != Version {
		return nil, fmt.Errorf("the trace has format version %d, and this mrtrace reads version %d; use a newer mrtrace", version, Version)
	}
	return &Reader{in: in, next: int64(len(start))}, nil
}

func isCut(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

// Next returns the next record, or io.EOF. After any other error the records
// so far are sound and nothing more can be read. An Event is valid only until
// the next call. Records and fields from later releases are skipped.
func (r *Reader) Next() (Record, error) { return r.nextInto(&r.event) }

// nextInto takes the place for the record, in case it is an event.
func (r *Reader) nextInto(e *Event) (Record, error) {
	record, err := r.nextRecord(e)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("block at byte %d: %w", r.offset, err)
	}
	return record, err
}

func (r *Reader) nextRecord(e *Event) (Record, error) {
	for r.batch.left == 0 {
		if len(r.rest) == 0 {
			if err := r.readBlock(); err != nil {
				return nil, err
			}
			continue
		}
		field, rest, err := cutField(r.rest)
		if err != nil || field.kind != protowire.BytesType {
			return nil, errMalformed
		}
		r.rest = rest
		if prototype, known := recordTypes[int(field.number)]; known {
			record := reflect.New(reflect.TypeOf(prototype).Elem())
			return record.Interface(), parseMessage(field.bytes, record.Elem())
		}
		if field.number == eventsField {
			if err := r.batch.start(field.bytes); err != nil {
				return nil, err
			}
		}
	}
	return e, r.batch.next(e)
}

var errCut = errors.New("the file ends inside it")

func (r *Reader) readBlock() error {
	r.offset = r.next
	var header [blockHeaderSize]byte
	if n, err := io.ReadFull(r.in, header[:]); n > 0 && isCut(err) {
		return errCut
	} else if err != nil {
		return err
	}
	stored, unpacked := int(binary.LittleEndian.Uint32(header[:])), int(binary.LittleEndian.Uint32(header[4:]))
	if max(stored, unpacked) > maxBlockSize {
		return fmt.Errorf("it declares %d bytes, and the limit is %d", max(stored, unpacked), maxBlockSize)
	}
	r.stored = slices.Grow(r.stored[:0], stored)[:stored]
	if _, err := io.ReadFull(r.in, r.stored); isCut(err) {
		return errCut
	} else if err != nil {
		return err
	}
	if blockChecksum(r.blocks, header[:8], r.stored) != binary.LittleEndian.Uint32(header[8:]) {
		return errors.New("its checksum is wrong")
	}
	zstdReader, err := decoder()
	if err != nil {
		return err
	}
	if r.unpacked, err = zstdReader.DecodeAll(r.stored, r.unpacked[:0]); err != nil || len(r.unpacked) != unpacked {
		return errors.New("it does not unpack")
	}
	if err := r.balance.admit(stored, r.unpacked); err != nil {
		return err
	}
	r.rest = r.unpacked
	r.next += int64(blockHeaderSize + stored)
	r.blocks++
	return nil
}
