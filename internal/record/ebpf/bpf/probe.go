package bpf

import (
	"fmt"
	"os"
	"slices"

	"github.com/cilium/ebpf/link"

	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/record/probes"
)

// Function is a function to probe, with the addresses of its plan turned into file offsets.
type Function struct {
	Row     int
	Entries []probes.Site
	Exits   []entry.Exit
}

// Probes is the probes on one file in one process.
type Probes struct {
	multi, single []link.Link
}

// uprobe is one breakpoint's program, and what that is to be told.
type uprobe struct {
	form
	offset uint64
	cookie uint32
}

type form struct {
	program     string
	returnProbe bool
}

// Exits come first, so that no call is opened and never closed.
var forms = []form{{genProgOnReturn, true}, {genProgOnReturn, false}, {genProgOnEntry, false}}

func (p *Programs) uprobesOf(f Function) (uprobes []uprobe, err error) {
	for _, exit := range f.Exits {
		u := uprobe{form: form{genProgOnReturn, exit.ReturnProbe}, offset: exit.Address}
		if !exit.ReturnProbe {
			u.cookie = 1
		}
		uprobes = append(uprobes, u)
	}
	for _, site := range f.Entries {
		number, err := p.siteNumber(siteOf(f.Row, site))
		if err != nil {
			return nil, err
		}
		uprobes = append(uprobes, uprobe{form{program: genProgOnEntry}, site.Address, number})
	}
	return uprobes, nil
}

func (p *Programs) siteNumber(site genSite) (uint32, error) {
	number, known := p.sites[site]
	if !known {
		number = uint32(len(p.sites))
		if err := p.collection.Maps[genMapSites].Put(number, site); err != nil {
			return 0, err
		}
		p.sites[site] = number
	}
	return number, nil
}

// Place probes functions for the address space of one thread of a process.
// The probes stop working when that thread ends. It returns an error or nil for each function.
func (p *Programs) Place(file *os.File, functions []Function, pid, thread int) (placed Probes, errs []error) {
	errs = make([]error, len(functions))
	each := make([][]uprobe, len(functions))
	executable, err := link.OpenExecutable(fmt.Sprintf("/proc/self/fd/%d", file.Fd()))
	for i, f := range functions {
		if errs[i] = err; err == nil {
			each[i], errs[i] = p.uprobesOf(f)
		}
	}
	// uprobe_multi takes only a process's first thread, and can't say which instruction it refused.
	if p.hasMulti && thread == pid && p.placeTogether(executable, slices.Concat(each...), pid, &placed) == nil {
		return placed, errs
	}
	defer p.remover.pause()()
	for i, uprobes := range each {
		for _, u := range uprobes {
			if errs[i] == nil {
				errs[i] = p.placeSingly(executable, u, thread, &placed)
			}
		}
	}
	return placed, errs
}

func (p *Programs) placeTogether(executable *link.Executable, uprobes []uprobe, pid int, placed *Probes) error {
	for _, f := range forms {
		options := &link.UprobeMultiOptions{PID: uint32(pid)}
		for _, u := range uprobes {
			if u.form == f {
				options.Addresses, options.Cookies = append(options.Addresses, u.offset), append(options.Cookies, uint64(u.cookie))
			}
		}
		if len(options.Addresses) == 0 {
			continue
		}
		program, err := p.program(variant{name: f.program, multi: true})
		if err != nil {
			return err
		}
		attach := executable.UprobeMulti
		if f.returnProbe {
			attach = executable.UretprobeMulti
		}
		l, err := attach(nil, program, options)
		if err != nil {
			return err
		}
		placed.multi = append(placed.multi, l)
	}
	return nil
}

func (p *Programs) placeSingly(executable *link.Executable, u uprobe, thread int, placed *Probes) error {
	program, err := p.program(variant{name: u.program, cookie: u.cookie})
	if err != nil {
		return err
	}
	attach := executable.Uprobe
	if u.returnProbe {
		attach = executable.Uretprobe
	}
	l, err := attach("mrtrace", program, &link.UprobeOptions{Address: u.offset, PID: thread})
	if err == nil {
		placed.single = append(placed.single, l)
	}
	return err
}

// ProbesServeSharers reports whether a process's probes also fire in a child that shares its memory.
func (p *Programs) ProbesServeSharers() bool { return !p.hasMulti }

// RemoveNow takes probes out before it returns.
func (p *Programs) RemoveNow(placed Probes) {
	var own remover
	own.closeTogether(slices.Concat(placed.multi, placed.single))
	own.wait()
}

// Remove takes probes out in the background.
func (p *Programs) Remove(placed Probes) {
	p.remover.closeTogether(placed.multi)
	p.remover.closeInTurn(placed.single)
}

// RemoveSoon is Remove for probes that slow a living process, so they don't wait their turn.
func (p *Programs) RemoveSoon(placed Probes) {
	p.remover.closeTogether(slices.Concat(placed.multi, placed.single))
}
