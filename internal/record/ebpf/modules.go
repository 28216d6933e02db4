package ebpf

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/symbolize/unwind"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// module is a file of code. It stays open for a while after its processes
// have gone, as its symbols may yet be needed, and the next may come soon.
type module struct {
	path        string
	name        string
	contents    *os.File // nil, with all that was read from it, once it is closed
	statInode   uint64   // as stat and the programs have it
	inode       uint64   // as mappings have it
	elf         *elffile.File
	matches     []probes.Match
	plans       map[entry.ReturnProbes][]probes.Plan
	problem     error // why it could not be searched for functions to probe
	errnoSlot   uint64
	allocator   *module // see allocatorOf
	isAllocator bool

	id       trace.ID // 0 until the trace needs it
	table    *unwind.Table
	lastUsed uint64 // by modules.clock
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
	byFile    map[fileVersion]*module
	byInode   map[uint64]*module
	vdso      *module
	open      map[*module]fileVersion
	clock     uint64
	nextSweep int // by the number that are open
}

func newModules() *modules {
	return &modules{byFile: map[fileVersion]*module{}, byInode: map[uint64]*module{}, open: map[*module]fileVersion{}, vdso: ownVDSO()}
}

const vdsoPath = "[vdso]"

// ownVDSO reads the kernel's code that is in every process, where a signal can interrupt it.
func ownVDSO() *module {
	self := proc.Task(os.Getpid())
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
func (ms *modules) of(task proc.Task, mapping proc.Mapping) (*module, error) {
	if mapping.Path == vdsoPath {
		return ms.vdso, nil
	} else if mapping.Inode == 0 {
		return nil, nil
	}
	contents, err := task.Open(mapping)
	if errors.Is(err, proc.ErrNotRegular) {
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
	ms.clock++
	m := ms.byFile[version]
	if m != nil && m.contents != nil {
		m.lastUsed = ms.clock
		return m, contents.Close()
	}

	file, err := elffile.New(asItIsNow(contents, info))
	if errors.Is(err, elffile.ErrForeign) {
		return nil, contents.Close()
	} else if err != nil {
		return nil, errors.Join(err, contents.Close())
	}
	if m == nil {
		m = &module{path: mapping.Path, name: filepath.Base(mapping.Path)}
	}
	m.contents, m.elf, m.inode, m.statInode, m.lastUsed = contents, file, mapping.Inode, stat.Ino, ms.clock
	// People know libmpi.so.40.40.7 as libmpi.so.40.
	if soname := m.elf.Soname(); soname != "" && strings.HasPrefix(m.name, soname) {
		m.name = soname
	}
	m.matches, m.problem = probes.Resolve(m.elf)
	m.errnoSlot, _ = m.elf.ErrnoSlot()
	ms.byFile[version], ms.byInode[m.inode], ms.open[m] = m, m, version
	return m, nil
}

// mostIdle is how many files stay open that no process maps.
const mostIdle = 64

// closeIdle closes the files that are not in use, but for the latest. A deleted one
// goes at once, as it would keep its space. Release says whether one may go now.
func (ms *modules) closeIdle(inUse map[*module]bool, release func(*module) bool) {
	idle := slices.DeleteFunc(slices.Collect(maps.Keys(ms.open)), func(m *module) bool { return inUse[m] })
	slices.SortFunc(idle, func(a, b *module) int { return cmp.Compare(b.lastUsed, a.lastUsed) })
	for age, m := range idle {
		if (age >= mostIdle || m.isDeleted()) && release(m) {
			ms.closeOne(m)
		}
	}
	ms.nextSweep = len(ms.open) + mostIdle
}

func (m *module) isDeleted() bool {
	info, err := m.contents.Stat()
	return err == nil && info.Sys().(*syscall.Stat_t).Nlink == 0
}

// wasWrittenSince takes a time on the programs' clock.
func (m *module) wasWrittenSince(at time.Duration) bool {
	info, err := m.contents.Stat()
	if err != nil {
		return false
	}
	age := time.Since(info.ModTime())
	return 0 < age && age < bpf.Now()-at
}

// closeOne remembers a module that the trace has, so that it is not defined again when it comes back.
func (ms *modules) closeOne(m *module) {
	if m.id == 0 || m.isDeleted() {
		delete(ms.byFile, ms.open[m])
	}
	if ms.byInode[m.inode] == m {
		delete(ms.byInode, m.inode)
	}
	delete(ms.open, m)
	_ = m.contents.Close()
	*m = module{path: m.path, name: m.name, id: m.id}
}

func (ms *modules) close() {
	for m := range ms.open {
		_ = m.contents.Close()
	}
}

func moduleID(r *record.Recorder, m *module) trace.ID {
	if m == nil {
		return 0
	}
	if m.id == 0 {
		r.Write(&trace.Module{
			Path: m.path, Name: m.name, BuildID: m.elf.BuildID(),
			Version: middleware.Version(m.name, func() []byte { return m.elf.SectionData(".rodata") }),
		})
		m.id = record.LastID(r.Ledger.Modules)
	}
	return m.id
}
