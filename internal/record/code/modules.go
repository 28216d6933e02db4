package code

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/mrtrace/mrtrace/internal/cpu"
	"github.com/mrtrace/mrtrace/internal/host/privilege"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/symbolize/python"
)

// maxIdle is how many files stay open that no process maps.
const maxIdle = 64

const vdsoPath = "[vdso]"

// Modules reads each file once, however many processes map it.
type Modules struct {
	byVersion map[fileVersion]*Module
	byInode   map[uint64]*Module
	open      map[*Module]fileVersion
	vdso      func() *Module
	prefixes  prefixes
	uses      uint64 // counts the calls of Open, as a clock
	nextSweep int    // the number of open files at which CloseIdle is due
}

// fileVersion changes when a file is replaced or rewritten.
type fileVersion struct {
	device, inode uint64
	size          int64
	modified      int64 // in nanoseconds
}

// NewModules returns an empty set.
func NewModules() *Modules {
	return &Modules{
		byVersion: map[fileVersion]*Module{},
		byInode:   map[uint64]*Module{},
		open:      map[*Module]fileVersion{},
		prefixes:  prefixes{},
		vdso:      sync.OnceValue(ownVDSO),
	}
}

// ownVDSO reads the kernel's code that is in every process, where a signal can interrupt it.
func ownVDSO() *Module {
	self := proc.Task(os.Getpid())
	mappings, _ := self.Code()
	for _, mapping := range mappings {
		if mapping.Path != vdsoPath {
			continue
		}
		image := make([]byte, mapping.End-mapping.Start)
		if err := self.ReadMemory(mapping.Start, image); err != nil {
			continue
		}
		if file, err := elffile.New(bytes.NewReader(image)); err == nil {
			return &Module{Path: vdsoPath, Name: vdsoPath, ELF: file}
		}
	}
	return nil
}

// Open returns the module behind one of a task's mappings, or nil if that is not a file of code.
func (ms *Modules) Open(task proc.Task, mapping proc.Mapping) (*Module, error) {
	if mapping.Path == vdsoPath {
		return ms.vdso(), nil
	}
	if mapping.Inode == 0 {
		return nil, nil
	}
	file, err := task.Open(mapping)
	if errors.Is(err, proc.ErrNotRegular) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	m, err := ms.identify(file, task, mapping)
	if m == nil || m.File != file {
		_ = file.Close() // it was only read
	}
	return m, err
}

// OpenAsOwner is Open for a file that root may not read, and the task's user may.
func (ms *Modules) OpenAsOwner(task proc.Task, mapping proc.Mapping) (m *Module, err error) {
	owner, err := task.Credentials()
	if err != nil {
		return nil, err
	}
	if refusal := privilege.Impersonate(owner, func() { m, err = ms.Open(task, mapping) }); refusal != nil {
		return nil, refusal
	}
	if m != nil {
		m.reader = &owner
	}
	return m, err
}

// identify returns the module that a file is. One that is not open yet keeps the file.
func (ms *Modules) identify(file *os.File, task proc.Task, mapping proc.Mapping) (*Module, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	version := versionOf(info)
	ms.uses++
	m := ms.byVersion[version]
	if m != nil && m.File != nil {
		m.lastUsed = ms.uses
		return m, nil
	}

	parsed, err := elffile.New(newUnchangedFile(file, info))
	if errors.Is(err, elffile.ErrForeign) || err == nil && !cpu.Runs(parsed.Machine) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if m == nil {
		path := strings.Clone(mapping.Path) // or it would keep the text of all the process's mappings
		m = &Module{Path: path, Name: filepath.Base(path)}
	}
	if soname := parsed.Soname(); soname != "" && strings.HasPrefix(m.Name, soname) {
		m.Name = soname
	}
	m.File = file
	m.ELF = parsed
	m.python = sync.OnceValue(func() *python.Interpreter { return python.Identify(parsed) })
	m.slots = sync.OnceValue(parsed.Slots)
	m.isInstalled = ms.prefixes.has(task, m.Path)
	m.StatInode = version.inode
	m.mappedInode = mapping.Inode
	m.lastUsed = ms.uses
	ms.byVersion[version] = m
	ms.byInode[m.mappedInode] = m
	ms.open[m] = version
	return m, nil
}

// ByInode returns the open module whose mappings show an inode number, or nil.
func (ms *Modules) ByInode(inode uint64) *Module { return ms.byInode[inode] }

// IsUnchanged reports whether an open module's file is as it was when it was read.
func (ms *Modules) IsUnchanged(m *Module) bool {
	info, err := m.File.Stat()
	return err == nil && versionOf(info) == ms.open[m]
}

func versionOf(info os.FileInfo) fileVersion {
	stat := info.Sys().(*syscall.Stat_t)
	return fileVersion{device: stat.Dev, inode: stat.Ino, size: stat.Size, modified: info.ModTime().UnixNano()}
}

// HasManyNew reports whether so many files were opened since the last CloseIdle that another is due.
func (ms *Modules) HasManyNew() bool { return len(ms.open) > ms.nextSweep }

// CloseIdle closes the files that are not in use, but for the latest. A deleted one goes at once,
// as it would keep its space. Release is asked before each, and can keep it open by returning false.
func (ms *Modules) CloseIdle(inUse map[*Module]bool, release func(*Module) bool) {
	var idle []*Module
	for m := range ms.open {
		if !inUse[m] {
			idle = append(idle, m)
		}
	}
	slices.SortFunc(idle, func(a, b *Module) int { return cmp.Compare(b.lastUsed, a.lastUsed) })
	for age, m := range idle {
		if age < maxIdle && !m.isDeleted() {
			continue
		}
		if release(m) {
			ms.close(m)
		}
	}
	ms.nextSweep = len(ms.open) + maxIdle
}

// close remembers a module that the trace has, so that it is not defined again when it comes back.
func (ms *Modules) close(m *Module) {
	if m.id == 0 || m.isDeleted() {
		delete(ms.byVersion, ms.open[m])
	}
	if ms.byInode[m.mappedInode] == m {
		delete(ms.byInode, m.mappedInode)
	}
	delete(ms.open, m)
	_ = m.File.Close()
	*m = Module{Path: m.Path, Name: m.Name, id: m.id}
}

// Close closes all the files. The set can't be used afterwards.
func (ms *Modules) Close() {
	for m := range ms.open {
		_ = m.File.Close()
	}
}
