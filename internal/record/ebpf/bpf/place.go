package bpf

import (
	"fmt"
	"os"
	"slices"

	"github.com/cilium/ebpf/link"

	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/lease"
	"github.com/mrtrace/mrtrace/internal/record/probes"
)

// Function is a function to probe, with the addresses of its plan turned into file offsets.
type Function struct {
	Row     int // in probes.Table
	Entries []probes.Site
	Exits   []entry.Exit
}

// Probes is the probes on one file in one process. They stay until one of the Remove methods gets them.
type Probes struct {
	multi  []link.Link // of uprobe_multi, each with many breakpoints
	single []link.Link // of perf uprobes
	lease  lease.ID    // 0 unless Lease has handed the links over
}

func (p Probes) all() []link.Link { return slices.Concat(p.multi, p.single) }

// uprobe is one breakpoint.
type uprobe struct {
	role
	offset uint64
	// cookie tells the program where it is. At an entry it is the index of the site, and at an exit its form.
	cookie uint32
}

// role is the program of a breakpoint, and how that is attached.
type role struct {
	program     string
	returnProbe bool
}

var (
	asReturnProbe = role{program: genProgOnReturn, returnProbe: true}
	onRet         = role{program: genProgOnReturn}
	onEntry       = role{program: genProgOnEntry}
)

// HasMulti reports whether probes are placed and removed many at a time.
func (p *Programs) HasMulti() bool { return p.hasMulti }

// ProbesServeSharers reports whether a process's probes also fire in a child that shares its memory.
func (p *Programs) ProbesServeSharers() bool { return !p.hasMulti }

// Everywhere is the pid and the thread that stand for all the machine's processes.
const Everywhere = 0

// Place probes functions for the address space of one thread of a process.
// The probes stop working when that thread ends. It returns an error or nil for each function.
// Placed must be removed whatever the errors.
func (p *Programs) Place(file *os.File, functions []Function, pid, thread int) (placed Probes, errs []error) {
	executable, err := link.OpenExecutable(fmt.Sprintf("/proc/self/fd/%d", file.Fd()))
	if err != nil {
		return Probes{}, slices.Repeat([]error{err}, len(functions))
	}
	errs = make([]error, len(functions))
	uprobes := make([][]uprobe, len(functions))
	for i, f := range functions {
		uprobes[i], errs[i] = p.uprobesOf(f)
		if probes.Table[f.Row].Sampled { // an allocator's functions share many exits, and each probe costs time
			earlier := slices.Concat(uprobes[:i]...)
			uprobes[i] = slices.DeleteFunc(uprobes[i], func(u uprobe) bool { return slices.Contains(earlier, u) })
		}
	}

	// uprobe_multi takes only a process's first thread, and can't say which instruction it refused.
	if p.hasMulti && thread == pid {
		placed.multi, err = p.placeTogether(executable, slices.Concat(uprobes...), pid)
		if err == nil {
			return placed, errs
		}
	}

	resume := p.remover.pause()
	defer resume()
	for i := range functions {
		for _, u := range uprobes[i] {
			l, err := p.placeSingly(executable, u, thread)
			if err != nil {
				errs[i] = err
				break
			}
			placed.single = append(placed.single, l)
		}
	}
	return placed, errs
}

// uprobesOf lists the exits first. Placed in that order, they leave no call opened and never closed.
func (p *Programs) uprobesOf(f Function) ([]uprobe, error) {
	var uprobes []uprobe
	for _, exit := range f.Exits {
		u := uprobe{role: onRet, offset: exit.Address, cookie: uint32(genExitFormEXIT_RET)}
		if exit.ReturnProbe {
			u.role = asReturnProbe
			u.cookie = uint32(genExitFormEXIT_RETURN_PROBE)
		} else if exit.ViaMemset {
			u.cookie = uint32(genExitFormEXIT_MEMSET)
		}
		uprobes = append(uprobes, u)
	}
	for _, site := range f.Entries {
		index, err := p.storeSite(siteOf(f.Row, site))
		if err != nil {
			return nil, err
		}
		uprobes = append(uprobes, uprobe{role: onEntry, offset: site.Address, cookie: index})
	}
	return uprobes, nil
}

// placeTogether makes one link for each role, the exits first. It returns those that it has made, even with an error.
func (p *Programs) placeTogether(executable *link.Executable, uprobes []uprobe, pid int) ([]link.Link, error) {
	var links []link.Link
	for _, r := range []role{asReturnProbe, onRet, onEntry} {
		options := &link.UprobeMultiOptions{PID: uint32(pid)}
		for _, u := range uprobes {
			if u.role == r {
				options.Addresses = append(options.Addresses, u.offset)
				options.Cookies = append(options.Cookies, uint64(u.cookie))
			}
		}
		if len(options.Addresses) == 0 {
			continue
		}
		program, err := p.program(variant{name: r.program, multi: true})
		if err != nil {
			return links, err
		}
		attach := executable.UprobeMulti
		if r.returnProbe {
			attach = executable.UretprobeMulti
		}
		l, err := attach(nil, program, options)
		if err != nil {
			return links, err
		}
		links = append(links, l)
	}
	return links, nil
}

func (p *Programs) placeSingly(executable *link.Executable, u uprobe, thread int) (link.Link, error) {
	program, err := p.program(variant{name: u.program})
	if err != nil {
		return nil, err
	}
	options := &link.UprobeOptions{Address: u.offset, PID: thread}
	if p.stubs == nil {
		options.Cookie = uint64(u.cookie)
	} else {
		program, err = p.stubs.of(program, u.cookie)
		if err != nil {
			return nil, err
		}
	}
	attach := executable.Uprobe
	if u.returnProbe {
		attach = executable.Uretprobe
	}
	return attach("mrtrace", program, options)
}
