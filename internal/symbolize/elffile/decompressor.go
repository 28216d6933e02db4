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

// Each checkpoint takes 32 KiB.
const (
	minCheckpointSpacing = 512 << 10
	maxCheckpoints       = 128
)

// decompressor reads a compressed section at any offset. With zlib it keeps checkpoints from which it can resume.
// Zstandard has none, but is fast enough to start again.
type decompressor struct {
	compressed *io.SectionReader
	method     elf.CompressionType

	checkpoints []flate.InflateCheckpoint // in order; the first is the section's start
	spacing     int64                     // between them, at least

	stream   io.Reader // nil if it must be resumed
	position int64     // of the stream
}

// newDecompressor takes the size of the section once it is decompressed.
func newDecompressor(compressed *io.SectionReader, method elf.CompressionType, size int64) *decompressor {
	return &decompressor{
		compressed:  compressed,
		method:      method,
		checkpoints: make([]flate.InflateCheckpoint, 1),
		spacing:     max(minCheckpointSpacing, size/maxCheckpoints),
	}
}

func (d *decompressor) ReadAt(into []byte, offset int64) (int, error) {
	if err := d.seek(offset); err != nil {
		d.stream = nil
		return 0, err
	}
	n, err := io.ReadFull(d.stream, into)
	d.position = offset + int64(n)
	if err != nil {
		d.stream = nil
	}
	return n, err
}

// seek brings the stream to an offset, from where it is or from a checkpoint, whichever is nearer.
func (d *decompressor) seek(offset int64) error {
	after := sort.Search(len(d.checkpoints), func(i int) bool { return d.checkpoints[i].UncompressedOffset > offset })
	checkpoint := d.checkpoints[after-1]
	streamIsNearer := d.stream != nil && checkpoint.UncompressedOffset <= d.position && d.position <= offset
	if !streamIsNearer {
		stream, err := d.resume(checkpoint)
		if err != nil {
			return err
		}
		d.stream = stream
		d.position = checkpoint.UncompressedOffset
	}
	_, err := io.CopyN(io.Discard, d.stream, offset-d.position)
	return err
}

func (d *decompressor) resume(checkpoint flate.InflateCheckpoint) (io.Reader, error) {
	if d.method == elf.COMPRESS_ZSTD {
		return zstd.NewReader(d.inputFrom(0), zstd.WithDecoderConcurrency(1),
			zstd.WithDecoderMaxWindow(maxZstdWindow), zstd.WithDecoderMaxMemory(maxZstdWindow))
	}
	const zlibHeaderSize = 2
	input := d.inputFrom(zlibHeaderSize + checkpoint.CompressedOffset)
	return flate.NewReaderOpts(input, flate.WithResumeFrom(checkpoint), flate.WithEobCallback(d.offerCheckpoint)), nil
}

func (d *decompressor) inputFrom(offset int64) io.Reader {
	return bufio.NewReaderSize(io.NewSectionReader(d.compressed, offset, d.compressed.Size()), pageSize)
}

// offerCheckpoint is called at the end of each DEFLATE block.
func (d *decompressor) offerCheckpoint(checkpoint flate.InflateCheckpoint) {
	last := d.checkpoints[len(d.checkpoints)-1]
	if checkpoint.UncompressedOffset >= last.UncompressedOffset+d.spacing {
		checkpoint.Window = slices.Clone(checkpoint.Window)
		d.checkpoints = append(d.checkpoints, checkpoint)
	}
}
