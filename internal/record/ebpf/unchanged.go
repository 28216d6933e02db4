package ebpf

import (
	"bytes"
	"errors"
	"os"
	"time"
)

var errRewritten = errors.New("the file has been rewritten")

// unchangedFile refuses reads once a file has been rewritten in place, as a plug-in can
// be after it is unloaded. Its calls would otherwise get the names of the new code.
type unchangedFile struct {
	file     *os.File
	size     int64
	modified time.Time
	start    []byte // with the headers and the build ID, which tell a file that was only touched
}

func asItIsNow(file *os.File, info os.FileInfo) *unchangedFile {
	return &unchangedFile{file, info.Size(), info.ModTime(), startOf(file)}
}

func startOf(file *os.File) []byte {
	start := make([]byte, 1024)
	n, _ := file.ReadAt(start, 0)
	return start[:n]
}

func (f *unchangedFile) ReadAt(data []byte, offset int64) (int, error) {
	n, err := f.file.ReadAt(data, offset)
	if now, err := f.file.Stat(); err == nil && (now.Size() != f.size || !now.ModTime().Equal(f.modified) && !bytes.Equal(startOf(f.file), f.start)) {
		return 0, errRewritten
	}
	return n, err
}
