package symbols

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

const (
	debugFolder        = "/usr/lib/debug"
	largestChecksummed = 16 << 30
)

type debugFile struct {
	*elffile.File
	contents *os.File
	path     string // inside its root
}

func (d *debugFile) close() { _ = d.contents.Close() }

func hasDebugInfo(file *elffile.File) bool {
	return file.Section(".debug_info") != nil || file.Section(".zdebug_info") != nil
}

// checkPlain also refuses the files of /proc, which have no size, and some of which act when read.
func checkPlain(info fs.FileInfo, err error) error {
	if err == nil && (!info.Mode().IsRegular() || info.Size() == 0) {
		return errors.New("not a plain file")
	}
	return err
}

func buildIDPaths(id string) []string {
	if len(id) <= 2 {
		return nil
	}
	return []string{filepath.Join(debugFolder, ".build-id", id[:2], id[2:]+".debug")}
}

// findDebugFile looks where GDB does. A file from another build would give
// wrong lines, so its build ID or its checksum must match.
func findDebugFile(file *elffile.File, path string, roots []string) *debugFile {
	id := file.BuildID()
	candidates := buildIDPaths(id)
	link := file.SectionData(".gnu_debuglink")
	name, rest, _ := bytes.Cut(link, []byte{0})
	if len(rest) >= crc32.Size {
		folder, name := filepath.Dir(path), filepath.Base(string(name))
		candidates = append(candidates,
			filepath.Join(folder, name), filepath.Join(folder, ".debug", name), filepath.Join(debugFolder, folder, name))
	}
	return search(roots, candidates, func(d *debugFile) bool {
		if id != "" {
			return d.BuildID() == id && (hasDebugInfo(d.File) || d.Section(".symtab") != nil && d.path != path)
		}
		checksum := crc32.NewIEEE()
		_, err := io.Copy(checksum, io.LimitReader(d.contents, largestChecksummed))
		return err == nil && checksum.Sum32() == binary.LittleEndian.Uint32(link[len(link)-crc32.Size:])
	})
}

// findSharedDebugFile finds the file into which dwz has moved what several debug files share.
func findSharedDebugFile(file *elffile.File, path string, roots []string) *debugFile {
	name, rawID, found := bytes.Cut(file.SectionData(".gnu_debugaltlink"), []byte{0})
	if !found {
		return nil
	}
	id := hex.EncodeToString(rawID)
	candidates := append(buildIDPaths(id), filepath.Join("/", string(name)), filepath.Join(filepath.Dir(path), string(name)))
	return search(roots, candidates, func(d *debugFile) bool { return d.BuildID() == id })
}

func search(roots, paths []string, fits func(*debugFile) bool) *debugFile {
	for _, root := range roots {
		for _, path := range paths {
			contents, err := openPlain(filepath.Join(root, path))
			if err != nil {
				continue
			}
			d := &debugFile{contents: contents, path: path}
			if d.File, err = elffile.New(contents); err == nil && fits(d) {
				return d
			}
			d.close()
		}
	}
	return nil
}
