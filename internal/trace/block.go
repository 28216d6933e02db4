package trace

import (
	"encoding/binary"
	"hash/crc32"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// Version is the format version that this release writes.
const Version = 1

const (
	// The line ends and the high bit show up a transfer that mangled the file.
	magic          = "\x89MRT\r\n\x1a\n"
	fileHeaderSize = len(magic) + 4 // with the version

	maxBlockSize  = 16 << 20  // both stored and unpacked
	fullBlockSize = 256 << 10 // unpacked; a writer then starts the next
)

// The offsets of the three little-endian numbers before a block's data.
const (
	storedSizeAt    = 0
	unpackedSizeAt  = 4
	checksumAt      = 8
	blockHeaderSize = 12
)

type blockHeader [blockHeaderSize]byte

func (h *blockHeader) get(at int) uint32 { return binary.LittleEndian.Uint32(h[at:]) }

func (h *blockHeader) set(at int, value uint32) { binary.LittleEndian.PutUint32(h[at:], value) }

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum covers the sizes, the stored data and the block's index in the file, so that
// blocks can't be dropped, repeated or swapped unnoticed.
func (h *blockHeader) checksum(index uint32, stored []byte) uint32 {
	ofSizes := crc32.Update(index, castagnoli, h[:checksumAt])
	return crc32.Update(ofSizes, castagnoli, stored)
}

// sharedEncoder serves all writers, two at a time, as it takes megabytes.
var sharedEncoder = sync.OnceValues(func() (*zstd.Encoder, error) {
	return zstd.NewWriter(nil,
		zstd.WithEncoderConcurrency(2),
		zstd.WithEncoderCRC(false),
		zstd.WithWindowSize(1<<20),
		zstd.WithLowerEncoderMem(true))
})

// sharedDecoder serves all readers.
var sharedDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxBlockSize))
})
