package damage

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// The framing here follows docs/trace-format.md, and shares no code with package trace.

const (
	fileHeaderSize  = 12
	blockHeaderSize = 12
)

var (
	packer   = must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true)))
	unpacker = must(zstd.NewReader(nil))
)

// blockEnds returns the offset after each block.
func blockEnds(file []byte) (ends []int) {
	for at := fileHeaderSize; at < len(file); {
		at += blockHeaderSize + int(binary.LittleEndian.Uint32(file[at:]))
		ends = append(ends, at)
	}
	return ends
}

// appendBlock returns a copy of a file with one more block, whose checksum is right whatever is in it.
func appendBlock(file, stored []byte, unpackedSize int) []byte {
	header := binary.LittleEndian.AppendUint32(nil, uint32(len(stored)))
	header = binary.LittleEndian.AppendUint32(header, uint32(unpackedSize))
	index := uint32(len(blockEnds(file)))
	checksum := crc32.Update(index, crc32.MakeTable(crc32.Castagnoli), slices.Concat(header, stored))
	header = binary.LittleEndian.AppendUint32(header, checksum)
	return slices.Concat(file, header, stored)
}

// appendRecords is appendBlock for encoded records.
func appendRecords(file, records []byte) []byte {
	return appendBlock(file, packer.EncodeAll(records, nil), len(records))
}

// encodedRecords returns what all of a sound file's blocks unpack into.
func encodedRecords(file []byte) (records []byte) {
	start := fileHeaderSize
	for _, end := range blockEnds(file) {
		records = must(unpacker.DecodeAll(file[start+blockHeaderSize:end], records))
		start = end
	}
	return records
}

// fileOf ends a block after the header and at each clock, as a tracer does.
func fileOf(records []trace.Record) []byte {
	var out bytes.Buffer
	w := trace.NewWriter(&out)
	for i, record := range records {
		w.Write(record)
		if _, isClock := record.(*trace.Clock); isClock || i == 0 || i == len(records)-1 {
			_ = w.Flush() // into memory
		}
	}
	return out.Bytes()
}
