package trace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// ErrNotTrace means that a file does not start as a trace does.
var ErrNotTrace = errors.New("not an mrtrace trace; give a .mrt file that `mrtrace run` or `mrtrace attach` wrote")

var (
	errEmpty = errors.New("the file is empty: mrtrace was killed, or the disk was full, before it wrote anything")

	// These are said of a block.
	errCut      = errors.New("the file ends inside it")
	errChecksum = errors.New("its checksum is wrong")
	errUnpack   = errors.New("it does not unpack")
)

// Reader reads the records of a trace in order. It is not safe for concurrent use.
type Reader struct {
	in         io.Reader
	offset     int64 // of the current block in the file
	nextOffset int64
	blocks     uint32 // read so far
	budget     budget

	stored, unpacked []byte // the current block
	rest             []byte // what is left of unpacked
	batch            batchReader
	event            Event // what Next returns for every event
}

// NewReader reads the start of a trace. It fails for an empty file, for another
// format version, and with ErrNotTrace for any other sort of file.
func NewReader(in io.Reader) (*Reader, error) {
	start := make([]byte, fileHeaderSize)
	_, err := io.ReadFull(in, start)
	switch {
	case errors.Is(err, io.EOF):
		return nil, errEmpty
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil, ErrNotTrace
	case err != nil:
		return nil, err
	case string(start[:len(magic)]) != magic:
		return nil, ErrNotTrace
	}
	version := binary.LittleEndian.Uint32(start[len(magic):])
	if version != Version {
		return nil, fmt.Errorf(
			"the trace has format version %d, and this mrtrace reads version %d; use a newer mrtrace", version, Version)
	}
	return &Reader{in: in, nextOffset: int64(fileHeaderSize)}, nil
}

// Next returns the next record, or io.EOF. After any other error the records
// so far are sound and nothing more can be read. An Event is valid only until
// the next call. Records and fields from later releases are skipped.
func (r *Reader) Next() (Record, error) { return r.nextInto(&r.event) }

// nextInto is Next, with the place for the record in case it is an event.
func (r *Reader) nextInto(e *Event) (Record, error) {
	record, err := r.nextRecord(e)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("block at byte %d: %w", r.offset, err)
	}
	return record, err
}

func (r *Reader) nextRecord(e *Event) (Record, error) {
	for r.batch.left == 0 {
		field, err := r.nextField()
		if err != nil {
			return nil, err
		}
		if recordType, known := recordTypes[field.number]; known {
			record := reflect.New(recordType)
			return record.Interface(), parseMessage(field.bytes, record.Elem())
		}
		if field.number == eventsRecord {
			if err := r.batch.start(field.bytes); err != nil {
				return nil, err
			}
		}
	}
	return e, r.batch.next(e)
}

// nextField returns the next record or batch, not yet parsed.
func (r *Reader) nextField() (wireField, error) {
	for len(r.rest) == 0 {
		if err := r.readBlock(); err != nil {
			return wireField{}, err
		}
	}
	field, rest, err := cutField(r.rest)
	if err != nil || field.wireType != protowire.BytesType {
		return wireField{}, errMalformed
	}
	r.rest = rest
	return field, nil
}

// readBlock returns io.EOF if the file ends between two blocks.
func (r *Reader) readBlock() error {
	r.offset = r.nextOffset
	var header blockHeader
	n, err := io.ReadFull(r.in, header[:])
	if n > 0 && isEndOfFile(err) {
		return errCut
	}
	if err != nil {
		return err
	}
	if err := r.readStored(&header); err != nil {
		return err
	}
	if err := r.unpack(int(header.get(unpackedSizeAt))); err != nil {
		return err
	}
	r.rest = r.unpacked
	r.nextOffset += int64(blockHeaderSize + len(r.stored))
	r.blocks++
	return nil
}

func (r *Reader) readStored(header *blockHeader) error {
	declared := max(header.get(storedSizeAt), header.get(unpackedSizeAt))
	if declared > maxBlockSize {
		return fmt.Errorf("it declares %d bytes, and the limit is %d", declared, maxBlockSize)
	}
	size := int(header.get(storedSizeAt))
	r.stored = slices.Grow(r.stored[:0], size)[:size]
	_, err := io.ReadFull(r.in, r.stored)
	switch {
	case isEndOfFile(err):
		return errCut
	case err != nil:
		return err
	case header.checksum(r.blocks, r.stored) != header.get(checksumAt):
		return errChecksum
	}
	return nil
}

func (r *Reader) unpack(size int) error {
	decoder, err := sharedDecoder()
	if err != nil {
		return err
	}
	r.unpacked, err = decoder.DecodeAll(r.stored, r.unpacked[:0])
	if err != nil || len(r.unpacked) != size {
		return errUnpack
	}
	return r.budget.admit(len(r.stored), r.unpacked)
}

func isEndOfFile(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
