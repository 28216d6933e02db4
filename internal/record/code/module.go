// Package code turns the addresses in a running process into the modules, locations, stacks and
// symbols of a trace. It serves any source that has call stacks.
//
// Modules opens each file of code once, a Space says where a process has mapped them, and Stacks
// gives each distinct stack its ID and has its frames named in the background. None of them is
// safe for concurrent use.
package code

import (
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Module is a file of code. It stays open for a while after its processes have gone, as its
// symbols may yet be needed, and the next process may come soon. Only Path and Name outlast that.
type Module struct {
	Path string
	// Name is what people know it as: libmpi.so.40 for libmpi.so.40.40.7.
	Name string
	// File is nil for the vDSO, which has none.
	File *os.File
	ELF  *elffile.File
	// StatInode is the inode number as stat and the kernel's own structures have it.
	// On an overlay file system, /proc can show another for a mapping of the file.
	StatInode uint64

	mappedInode uint64   // as /proc has it
	id          trace.ID // 0 until the trace needs it
	unwind      unwindCache
	lastUsed    uint64 // by Modules.uses
}

// IsOwn reports whether the module, which may be nil, is the library that mrtrace preloads.
func (m *Module) IsOwn() bool { return m != nil && strings.HasPrefix(m.Name, middleware.OwnLibrary) }

// ModifiedWithin reports whether the file was written in the given time up to now.
func (m *Module) ModifiedWithin(span time.Duration) bool {
	info, err := m.File.Stat()
	if err != nil {
		return false
	}
	age := time.Since(info.ModTime())
	return 0 < age && age < span
}

func (m *Module) isDeleted() bool {
	info, err := m.File.Stat()
	return err == nil && info.Sys().(*syscall.Stat_t).Nlink == 0
}
