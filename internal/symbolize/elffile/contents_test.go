package elffile

import (
	"bytes"
	"compress/zlib"
	"debug/elf"
	"io"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/klauspost/compress/zstd"
)

type countedReader struct {
	io.ReaderAt
	read int
}

func (r *countedReader) ReadAt(into []byte, offset int64) (int, error) {
	r.read += len(into)
	return r.ReaderAt.ReadAt(into, offset)
}

func TestCompressedContentsAreReadInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var whole []byte
	for len(whole) < 2*maxCachedPages*pageSize {
		whole = strconv.AppendInt(append(whole, " a text of some length "...), random.Int64N(1e6), 10)
	}
	var byZlib bytes.Buffer
	zlibWriter, _ := zlib.NewWriterLevel(&byZlib, zlib.BestSpeed)
	if _, err := zlibWriter.Write(whole); err != nil || zlibWriter.Close() != nil {
		t.Fatal(err)
	}
	zstdWriter, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest))
	for method, packed := range map[elf.CompressionType][]byte{
		elf.COMPRESS_ZLIB: byZlib.Bytes(),
		elf.COMPRESS_ZSTD: zstdWriter.EncodeAll(whole, nil),
	} {
		file := &countedReader{ReaderAt: bytes.NewReader(packed)}
		source := newDecompressor(io.NewSectionReader(file, 0, int64(len(packed))), method, int64(len(whole)))
		c := &Contents{Size: uint64(len(whole)), source: source}
		check := func(offset uint64) int {
			got := c.From(offset)
			if len(got) == 0 || !bytes.HasPrefix(whole[offset:], got) || len(c.pages) > maxCachedPages {
				t.Fatalf("%v: at %d, %d bytes are wrong or %d pages are kept", method, offset, len(got), len(c.pages))
			}
			return len(got)
		}
		for offset := 0; offset < len(whole); {
			offset += check(uint64(offset))
		}
		for range 16 {
			c.DropCaches()
			check(random.Uint64N(c.Size))
		}
		c.DropCaches()
		file.read = 0
		check(c.Size - 1)
		if method == elf.COMPRESS_ZLIB && file.read > len(packed)/3 {
			t.Errorf("the last byte took %d of %d bytes", file.read, len(packed))
		}
	}
}
