package capture

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/mrtrace/mrtrace/internal/elffile"
	"github.com/mrtrace/mrtrace/internal/entry"
	"github.com/mrtrace/mrtrace/internal/middleware"
	"github.com/mrtrace/mrtrace/internal/probes"
	"github.com/mrtrace/mrtrace/internal/recorder"
	"github.com/mrtrace/mrtrace/internal/target"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/unwind"
)

// module is a file of code. It stays open, as its processes may be gone by
// the time that its symbols are needed.
type module struct {
	path        string
	name        string
	contents    *os.File
	elf         *elffile.File
	matches     []probes.Match
	plans       map[entry.ReturnProbes][]probes.Plan
	problem     error // why it could not be searched for functions to probe
	errnoSlot   uint64
	allocator   *module // see allocatorOf
	isAllocator bool

	id    trace.ID // 0 until the trace needs it
	table *unwind.Table
}

func (m *module) unwindTable() *unwind.Table {
	if m.table == nil {
		m.table = unwind.NewTable(m.elf)
	}
	return m.table
}

func (m *module) plansFor(returnProbes entry.ReturnProbes) []probes.Plan {
	if m.plans == nil {
		m.plans = map[entry.ReturnProbes][]probes.Plan{}
	}
	if m.plans[returnProbes] == nil {
		m.plans[returnProbes] = probes.Plans(m.elf, m.matches, returnProbes)
	}
	return m.plans[returnProbes]
}

// fileVersion changes when a file is replaced or rewritten.
type fileVersion struct {
	device, inode uint64
	size          int64
	modified      syscall.Timespec
}

// modules reads each file once, however many processes map it.
type modules struct {
	byFile  map[fileVersion]*module
	byInode map[uint64]*module
	vdso    *module
}

func newModules() *modules {
	return &modules{byFile: map[fileVersion]*module{}, byInode: map[uint64]*module{}, vdso: ownVDSO()}
}

const vdsoPath = "[vdso]"

// ownVDSO reads the kernel's code that is in every process, where a signal can interrupt it.
func ownVDSO() *module {
	self := target.Task(os.Getpid())
	mappings, _ := self.Code()
	for _, mapping := range mappings {
		if mapping.Path != vdsoPath {
			continue
		}
		image := make([]byte, mapping.End-mapping.Start)
		if self.ReadMemory(mapping.Start, image) == nil {
			if file, err := elffile.New(bytes.NewReader(image)); err == nil {
				return &module{path: vdsoPath, name: vdsoPath, elf: file}
			}
		}
	}
	return nil
}

// of returns the module behind a mapping, or nil if that is not a file of code.
func (ms *modules) of(task target.Task, mapping target.Mapping) (*module, error) {
	if mapping.Path == vdsoPath {
		return ms.vdso, nil
	} else if mapping.Inode == 0 {
		return nil, nil
	}
	contents, err := task.Open(mapping)
	if errors.Is(err, target.ErrNotRegular) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	info, err := contents.Stat()
	if err != nil {
		return nil, errors.Join(err, contents.Close())
	}
	stat := info.Sys().(*syscall.Stat_t)
	version := fileVersion{stat.Dev, stat.Ino, stat.Size, stat.Mtim}
	if known := ms.byFile[version]; known != nil {
		return known, contents.Close()
	}

	m := &module{path: mapping.Path, name: filepath.Base(mapping.Path), contents: contents}
	if m.elf, err = elffile.New(contents); errors.Is(err, elffile.ErrForeign) {
		return nil, contents.Close()
	} else if err != nil {
		return nil, errors.Join(err, contents.Close())
	}
	// People know libmpi.so.40.40.7 as libmpi.so.40.
	if soname := m.elf.Soname(); soname != "" && strings.HasPrefix(m.name, soname) {
		m.name = soname
	}
	m.matches, m.problem = probes.Resolve(m.elf)
	m.errnoSlot, _ = m.elf.ErrnoSlot()
	ms.byFile[version], ms.byInode[mapping.Inode] = m, m
	return m, nil
}

func (ms *modules) close() {
	for _, m := range ms.byFile {
		_ = m.contents.Close()
	}
}

func moduleID(r *recorder.Recorder, m *module) trace.ID {
	if m == nil {
		return 0
	}
	if m.id == 0 {
		r.Write(&trace.Module{
			Path: m.path, Name: m.name, BuildID: m.elf.BuildID(),
			Version: middleware.Version(m.name, func() []byte { return m.elf.SectionData(".rodata") }),
		})
		m.id = recorder.LastID(r.Ledger.Modules)
	}
	return m.id
}
