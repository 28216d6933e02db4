//go:build linux

package main

import (
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/link"
)

// This file has what mrtrace's probes are compared with: bpftrace, and probes that do nothing.

// The first script takes every release for a success. The second looks at its result, as mrtrace does.
const (
	scriptStart = `
interval:ms:100 { if (!@said) { @said = 1; printf("ready\n"); } }
uprobe:%[1]s:ibv_reg_mr_iova2 { @length[tid] = arg2; }
uretprobe:%[1]s:ibv_reg_mr_iova2 { @bytes[retval] = @length[tid]; @stack[retval] = ustack; delete(@length[tid]); }`
	trustingScript = scriptStart + `
uprobe:%[1]s:ibv_dereg_mr { delete(@bytes[arg0]); delete(@stack[arg0]); }`
	checkingScript = scriptStart + `
uprobe:%[1]s:ibv_dereg_mr { @region[tid] = arg0; }
uretprobe:%[1]s:ibv_dereg_mr {
	if (!retval) { delete(@bytes[@region[tid]]); delete(@stack[@region[tid]]); }
	delete(@region[tid]);
}`
)

// startScripted returns a workload once bpftrace traces it.
func (b *bench) startScripted(build, script string) *child {
	library := b.copyLibrary(build)
	job := b.startCostsWith(library)
	bpftrace := b.start("bpftrace", "-q", "-B", "none", "-e", fmt.Sprintf(script, library))
	_, err := bpftrace.stdout.ReadString('\n')
	bpftrace.check(err)
	return job
}

// placeEmptyProbes uses the same kind of link as mrtrace would. The caller closes them.
func placeEmptyProbes(library string, pid int) []link.Link {
	spec := &ebpf.ProgramSpec{
		Type:         ebpf.Kprobe,
		License:      "MIT",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
	}
	hasMulti := features.HaveBPFLinkUprobeMulti() == nil
	if hasMulti {
		spec.AttachType = ebpf.AttachTraceUprobeMulti
	}
	program := must(ebpf.NewProgram(spec))
	defer program.Close()
	file := must(link.OpenExecutable(library))

	var links []link.Link
	for _, function := range []string{"ibv_reg_mr_iova2", "ibv_dereg_mr"} {
		if hasMulti {
			options := &link.UprobeMultiOptions{PID: uint32(pid)}
			links = append(links, must(file.UprobeMulti([]string{function}, program, options)))
			links = append(links, must(file.UretprobeMulti([]string{function}, program, options)))
		} else {
			options := &link.UprobeOptions{PID: pid}
			links = append(links, must(file.Uprobe(function, program, options)))
			links = append(links, must(file.Uretprobe(function, program, options)))
		}
	}
	return links
}
