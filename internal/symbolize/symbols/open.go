package symbols

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

// openFile is an ELF file that this package has opened.
type openFile struct {
	*elffile.File
	contents *os.File
	path     string // inside its root
}

// openELF returns nil unless a path inside a root is a plain ELF file. An empty root leaves the path as it is.
func openELF(root, path string) *openFile {
	contents, err := openPlain(filepath.Join(root, path))
	if err != nil {
		return nil
	}
	file, err := elffile.New(contents)
	if err != nil {
		_ = contents.Close()
		return nil
	}
	return &openFile{File: file, contents: contents, path: path}
}

func (f *openFile) close() { _ = f.contents.Close() }

// checkPlain takes the results of a Stat. It also refuses the files of /proc,
// which have no size, and some of which act when read.
func checkPlain(info fs.FileInfo, err error) error {
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() || info.Size() == 0 {
		return errors.New("not a plain file")
	}
	return nil
}
