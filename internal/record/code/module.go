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
	"github.com/mrtrace/mrtrace/internal/host/privilege"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/symbolize/python"
	"github.com/mrtrace/mrtrace/internal/symbolize/symbols"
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

	python      func() *python.Interpreter
	slots       func() map[uint64]elffile.Slot
	isInstalled bool
	reader      *proc.Credentials // nil unless the file is closed to mrtrace's own user
	mappedInode uint64            // as /proc has it
	id          trace.ID          // 0 until the trace needs it
	unwind      unwindCache
	lastUsed    uint64 // by Modules.uses
}

// IsOwn reports whether the module, which may be nil, is the library that mrtrace preloads.
func (m *Module) IsOwn() bool { return m != nil && strings.HasPrefix(m.Name, middleware.OwnLibrary) }

// IsAt reports whether a mapping is of the module's file.
func (m *Module) IsAt(mapping proc.Mapping) bool { return m.mappedInode == mapping.Inode }

// Python returns the interpreter in the module, which may be nil, or nil.
func (m *Module) Python() *python.Interpreter {
	if m == nil || m.python == nil {
		return nil
	}
	return m.python()
}

// isOnlyPython tells an interpreter's own file from a program that has one linked in.
func (m *Module) isOnlyPython() bool {
	return m.Python() != nil && strings.HasPrefix(strings.TrimPrefix(m.Name, "lib"), "python")
}

func (m *Module) isSystems() bool {
	return middleware.OfModule(m.Name) == middleware.Named(middleware.System)
}

// calleeAt names the function of another file that the user's code calls at an address, or returns "". A stack
// lacks that function if it has ended in a jump, as nc_create and MPI_Start do.
func (m *Module) calleeAt(address uint64) string {
	code := middleware.Code{Module: m.Name, ModulePath: m.Path, ModuleIsInstalled: m.isInstalled}
	if m.slots == nil || middleware.Whose(code) != "" {
		return ""
	}
	slot := slotCalledAt(m, address+1)
	if slot == 0 {
		return ""
	}
	return symbols.Demangle(m.slots()[slot].Name)
}

// HasLoadHook reports whether the file has the start-up code by which the preloaded library hears of it.
func (m *Module) HasLoadHook() bool {
	for _, slot := range m.slots() {
		if slot.Name == "__gmon_start__" {
			return true
		}
	}
	return false
}

// WithAccess runs a function that reaches the file by a path.
func (m *Module) WithAccess(action func()) {
	if m.reader == nil || privilege.Impersonate(*m.reader, action) != nil {
		action()
	}
}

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
