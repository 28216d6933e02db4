package elffile

import (
	"bufio"
	"debug/elf"
	"io"
	"slices"
	"sort"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/zstd"
)

// unpacker reads a compressed section at any offset. With zlib it notes places from which it can resume.
// Zstandard has none, but is fast enough to start again.
type unpacker struct {
	packed   *io.SectionReader
	method   elf.CompressionType
	spacing  int64
	places   []flate.InflateCheckpoint
	stream   io.Reader
	position int64
}

func newUnpacker(packed *io.SectionReader, method elf.CompressionType, size int64) *unpacker {
	const leastSpacing, mostPlaces = 512 << 10, 128 // each takes 32 KiB
	return &unpacker{packed: packed, method: method, spacing: max(leastSpacing, size/mostPlaces), places: make([]flate.InflateCheckpoint, 1)}
}

func (u *unpacker) ReadAt(into []byte, offset int64) (n int, err error) {
	place := u.places[sort.Search(len(u.places), func(i int) bool { return u.places[i].UncompressedOffset > offset })-1]
	if u.stream == nil || offset < u.position || place.UncompressedOffset > u.position {
		u.stream, err = u.resume(place)
		u.position = place.UncompressedOffset
	}
	if err == nil {
		_, err = io.CopyN(io.Discard, u.stream, offset-u.position)
	}
	if err == nil {
		n, err = io.ReadFull(u.stream, into)
	}
	if u.position = offset + int64(n); err != nil {
		u.stream = nil
	}
	return n, err
}

func (u *unpacker) resume(place flate.InflateCheckpoint) (io.Reader, error) {
	from := func(offset int64) io.Reader {
		return bufio.NewReaderSize(io.NewSectionReader(u.packed, offset, u.packed.Size()), pageSize)
	}
	if u.method == elf.COMPRESS_ZSTD {
		const largestWindow = 8 << 20 // that of level 19
		return zstd.NewReader(from(0), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(largestWindow), zstd.WithDecoderMaxMemory(largestWindow))
	}
	const zlibHeaderSize = 2
	return flate.NewReaderOpts(from(zlibHeaderSize+place.CompressedOffset), flate.WithResumeFrom(place), flate.WithEobCallback(u.note)), nil
}

func (u *unpacker) note(place flate.InflateCheckpoint) {
	if place.UncompressedOffset >= u.places[len(u.places)-1].UncompressedOffset+u.spacing {
		place.Window = slices.Clone(place.Window)
		u.places = append(u.places, place)
	}
}
