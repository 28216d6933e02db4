package launch

// This file decides whether a program can take the library. The library decides the same for each later program, in
// preload/program.c, and one table in test/e2e holds both to the same answers.

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/cpu"
)

const (
	// oldestGlibc is what the library is linked against.
	oldestGlibc = "GLIBC_2.17"
	// maxScripts is how many scripts the kernel follows, each the interpreter of the one before.
	maxScripts = 4
	// scriptLineSize is how much of a #! line every kernel reads.
	scriptLineSize = 128
	// maxSymbolNames bounds the bytes of a program's dynamic string table.
	maxSymbolNames = 64 << 20
)

// sanitizerMarks are in the names of a sanitizer's runtime or of its symbols. It has to be the first to define malloc.
var sanitizerMarks = []string{
	"libasan.so", "libtsan.so", "liblsan.so", "libhwasan.so", "libclang_rt.",
	"__asan_init", "__tsan_init", "__msan_init", "__sanitizer_symbolize_code",
}

// loaderReports are the settings with which the loader prints what it loads.
var loaderReports = []string{"LD_DEBUG=", "LD_TRACE_LOADED_OBJECTS="}

var errUnknownFormat = errors.New("it is neither an ELF program nor a script")

// checkPreload says why this process should not exec a program with the library, or returns nil.
func checkPreload(library, program string, environment []string) error {
	// Asking for execution also finds a noexec mount.
	if err := unix.Access(library, unix.R_OK|unix.X_OK); err != nil {
		return fmt.Errorf("the job can't load %s: %w", library, err)
	}
	if os.Getuid() != os.Geteuid() || os.Getgid() != os.Getegid() {
		return errors.New("the job's real and effective ids differ")
	}
	if hasSanitizerMark(preloadList(environment)) {
		return errors.New("LD_PRELOAD has a sanitizer")
	}
	for _, entry := range environment {
		if slices.ContainsFunc(loaderReports, func(setting string) bool { return strings.HasPrefix(entry, setting) }) {
			return fmt.Errorf("%s has the loader print what it loads", entry)
		}
	}
	for range maxScripts + 1 {
		interpreter, err := checkProgram(program)
		if err != nil {
			return fmt.Errorf("%s: %w", program, err)
		}
		if interpreter == "" {
			return nil
		}
		program = interpreter
	}
	return errors.New("its #! lines go too deep")
}

func hasSanitizerMark(text string) bool {
	return slices.ContainsFunc(sanitizerMarks, func(mark string) bool { return strings.Contains(text, mark) })
}

// checkProgram checks an ELF program. For a script, it returns the interpreter, which is the one to check.
func checkProgram(path string) (interpreter string, _ error) {
	file, info, err := openRegular(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	start := make([]byte, scriptLineSize)
	if _, err := file.ReadAt(start, 0); err != nil && !errors.Is(err, io.EOF) {
		return "", err
	}
	if line, isScript := bytes.CutPrefix(start, []byte("#!")); isScript {
		return interpreterOf(string(line))
	}
	if !bytes.HasPrefix(start, []byte(elf.ELFMAG)) {
		return "", errUnknownFormat
	}
	_, err = unix.Fgetxattr(int(file.Fd()), "security.capability", nil)
	hasCapabilities := err == nil
	if hasCapabilities || info.Mode()&(os.ModeSetuid|os.ModeSetgid) != 0 {
		return "", errors.New("it is set-uid or set-gid, or has file capabilities")
	}
	return "", checkELF(file)
}

// openRegular leaves a device or a pipe unopened.
func openRegular(path string) (*os.File, os.FileInfo, error) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil, nil, errors.New("there is no such file")
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, errors.New("it can't be read")
	}
	return file, info, nil
}

// interpreterOf takes what follows the #!.
func interpreterOf(line string) (string, error) {
	line = strings.TrimLeft(line, " \t")
	end := strings.IndexAny(line, " \t\n\x00")
	if end <= 0 {
		return "", errors.New("its #! line is empty or too long")
	}
	return line[:end], nil
}

func checkELF(file *os.File) error {
	program, err := elf.NewFile(file)
	if err != nil || program.Class != elf.ELFCLASS64 || !cpu.Runs(program.Machine) {
		return errors.New("it is not a 64-bit program for this processor")
	}
	loader := segmentOfType(program, elf.PT_INTERP, unix.PathMax)
	if loader == nil {
		return errors.New("it is linked statically")
	}
	if !isGlibcLoader(unix.ByteSliceToString(loader)) {
		return errors.New("it does not run on glibc 2.17 or later")
	}
	names := dynamicStrings(program)
	if names == nil {
		return errors.New("its symbols can't be read")
	}
	if hasSanitizerMark(string(names)) {
		return errors.New("it is built with a sanitizer")
	}
	return nil
}

// isGlibcLoader reports whether all that the library needs lies beside a loader's real file.
func isGlibcLoader(loader string) bool {
	loader, err := filepath.EvalSymlinks(loader)
	if err != nil {
		return false
	}
	folder := filepath.Dir(loader)
	if unix.Access(filepath.Join(folder, "libdl.so.2"), unix.R_OK) != nil {
		return false
	}
	file, _, err := openRegular(filepath.Join(folder, "libc.so.6"))
	if err != nil {
		return false
	}
	defer file.Close()
	libc, err := elf.NewFile(file)
	if err != nil || libc.Class != elf.ELFCLASS64 || !cpu.Runs(libc.Machine) {
		return false
	}
	versions, _ := libc.DynamicVersions()
	return slices.ContainsFunc(versions, func(version elf.DynamicVersion) bool { return version.Name == oldestGlibc })
}

// segmentOfType returns the first bytes of a segment, or nil.
func segmentOfType(program *elf.File, kind elf.ProgType, limit int64) []byte {
	for _, segment := range program.Progs {
		if segment.Type == kind {
			contents, _ := io.ReadAll(io.LimitReader(segment.Open(), limit))
			return contents
		}
	}
	return nil
}

// dynamicStrings returns the names of a program's libraries and dynamic symbols, or nil. Like the loader, it does
// without section headers.
func dynamicStrings(program *elf.File) []byte {
	const entrySize = 16
	const maxEntries = 4096
	values := map[elf.DynTag]uint64{}
	for entry := range slices.Chunk(segmentOfType(program, elf.PT_DYNAMIC, maxEntries*entrySize), entrySize) {
		if len(entry) == entrySize {
			values[elf.DynTag(program.ByteOrder.Uint64(entry))] = program.ByteOrder.Uint64(entry[entrySize/2:])
		}
	}
	size := values[elf.DT_STRSZ]
	if size == 0 || size > maxSymbolNames {
		return nil
	}
	for _, segment := range program.Progs {
		offset := values[elf.DT_STRTAB] - segment.Vaddr
		if segment.Type != elf.PT_LOAD || offset >= segment.Filesz {
			continue
		}
		names := make([]byte, size)
		if _, err := segment.ReadAt(names, int64(offset)); err == nil {
			return names
		}
	}
	return nil
}
