package code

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

func newUnchangedFile(file *os.File, info os.FileInfo) *unchangedFile {
	return &unchangedFile{file: file, size: info.Size(), modified: info.ModTime(), start: startOf(file)}
}

func startOf(file *os.File) []byte {
	const length = 1024
	start := make([]byte, length)
	n, _ := file.ReadAt(start, 0)
	return start[:n]
}

func (f *unchangedFile) ReadAt(data []byte, offset int64) (int, error) {
	n, err := f.file.ReadAt(data, offset)
	if f.isRewritten() {
		return 0, errRewritten
	}
	return n, err
}

func (f *unchangedFile) isRewritten() bool {
	now, err := f.file.Stat()
	if err != nil {
		return false
	}
	if now.Size() != f.size {
		return true
	}
	return !now.ModTime().Equal(f.modified) && !bytes.Equal(startOf(f.file), f.start)
}
