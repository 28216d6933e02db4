package symbols

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"io"
	"path/filepath"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

const (
	debugFolder    = "/usr/lib/debug"
	maxChecksummed = 16 << 30
)

func hasDebugInfo(file *elffile.File) bool {
	return file.Section(".debug_info") != nil || file.Section(".zdebug_info") != nil
}

func hasAllSymbols(file *elffile.File) bool { return file.Section(".symtab") != nil }

// buildIDPaths returns where a build's debug file is installed, if the ID is long enough to say.
func buildIDPaths(id string) []string {
	if len(id) <= 2 {
		return nil
	}
	return []string{filepath.Join(debugFolder, ".build-id", id[:2], id[2:]+".debug")}
}

// debugLink is a .gnu_debuglink section: the name and the checksum of a file's debug file.
type debugLink struct {
	name     string
	checksum uint32
}

func readDebugLink(file *elffile.File) (link debugLink, found bool) {
	name, rest, _ := bytes.Cut(file.SectionData(".gnu_debuglink"), []byte{0})
	if len(rest) < crc32.Size {
		return debugLink{}, false
	}
	checksum := binary.LittleEndian.Uint32(rest[len(rest)-crc32.Size:])
	return debugLink{name: filepath.Base(string(name)), checksum: checksum}, true
}

// paths returns where the debug file of a file in some folder may be.
func (l debugLink) paths(folder string) []string {
	return []string{
		filepath.Join(folder, l.name),
		filepath.Join(folder, ".debug", l.name),
		filepath.Join(debugFolder, folder, l.name),
	}
}

func (l debugLink) matches(candidate *openFile) bool {
	checksum := crc32.NewIEEE()
	_, err := io.Copy(checksum, io.LimitReader(candidate.contents, maxChecksummed))
	return err == nil && checksum.Sum32() == l.checksum
}

// findDebugFile looks where GDB does, and may return nil. A file from another
// build would give wrong lines, so its build ID or its checksum must match.
func findDebugFile(file *elffile.File, path string, roots []string) *openFile {
	id := file.BuildID()
	paths := buildIDPaths(id)
	link, hasLink := readDebugLink(file)
	if hasLink {
		paths = append(paths, link.paths(filepath.Dir(path))...)
	}
	if id == "" {
		return search(roots, paths, link.matches)
	}
	return search(roots, paths, func(candidate *openFile) bool {
		addsSymbols := hasAllSymbols(candidate.File) && candidate.path != path
		return candidate.BuildID() == id && (hasDebugInfo(candidate.File) || addsSymbols)
	})
}

// findSupplementaryFile finds the file into which dwz has moved what several debug files share, or returns nil.
func findSupplementaryFile(file *elffile.File, path string, roots []string) *openFile {
	name, rawID, found := bytes.Cut(file.SectionData(".gnu_debugaltlink"), []byte{0})
	if !found {
		return nil
	}
	id := hex.EncodeToString(rawID)
	asAbsolute := filepath.Join("/", string(name))
	asRelative := filepath.Join(filepath.Dir(path), string(name))
	paths := append(buildIDPaths(id), asAbsolute, asRelative)
	return search(roots, paths, func(candidate *openFile) bool { return candidate.BuildID() == id })
}

// search tries each path in each root, and returns the first file that fits, or nil.
func search(roots, paths []string, fits func(*openFile) bool) *openFile {
	for _, root := range roots {
		for _, path := range paths {
			candidate := openELF(root, path)
			if candidate == nil {
				continue
			}
			if fits(candidate) {
				return candidate
			}
			candidate.close()
		}
	}
	return nil
}
