//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/link"

	"github.com/mrtrace/mrtrace/analyzer"
)

func init() {
	benchmarks["pair"] = measurePair
	benchmarks["flat out"] = measureFlatOut
}

const leakScript = `
uprobe:%[1]s:ibv_reg_mr_iova2 { @length[tid] = arg2; }
uretprobe:%[1]s:ibv_reg_mr_iova2 { @bytes[retval] = @length[tid]; @stack[retval] = ustack; delete(@length[tid]); }
uprobe:%[1]s:ibv_dereg_mr { delete(@bytes[arg0]); delete(@stack[arg0]); }
interval:ms:100 { if (!@said) { @said = 1; printf("ready\n"); } }`

// placeEmptyProbes uses the same kind of link as mrtrace would.
func placeEmptyProbes(library string, pid int) (links []link.Link) {
	spec := &ebpf.ProgramSpec{Type: ebpf.Kprobe, License: "MIT", Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()}}
	if features.HaveBPFLinkUprobeMulti() == nil {
		spec.AttachType = ebpf.AttachTraceUprobeMulti
	}
	program, file := must(ebpf.NewProgram(spec)), must(link.OpenExecutable(library))
	defer program.Close()
	for _, function := range []string{"ibv_reg_mr_iova2", "ibv_dereg_mr"} {
		if one, many := (&link.UprobeOptions{PID: pid}), (&link.UprobeMultiOptions{PID: uint32(pid)}); spec.AttachType == 0 {
			links = append(links, must(file.Uprobe(function, program, one)), must(file.Uretprobe(function, program, one)))
		} else {
			links = append(links, must(file.UprobeMulti([]string{function}, program, many)), must(file.UretprobeMulti([]string{function}, program, many)))
		}
	}
	return links
}

// measurePair has its contestants take turns, so that the machine's moods reach all alike.
func measurePair(b *bench) error {
	const rounds, pairsEach = 101, 2000
	empty, library := b.startCosts()
	for _, l := range placeEmptyProbes(library, empty.Process.Pid) {
		defer l.Close()
	}
	scripted, library := b.startCosts()
	bpftrace := b.start("bpftrace", "-q", "-B", "none", "-e", fmt.Sprintf(leakScript, library))
	_, err := bpftrace.stdout.ReadString('\n')
	bpftrace.check(err)
	traced, _ := b.startCosts()
	tracer := b.attach([]*child{traced})
	rankTrace := b.newPath("rank.mrt")
	rank, _ := b.startCosts("PMI_RANK=0", b.fixture("mrtrace"), "run", "--require-probes", "-o", rankTrace, "--")

	times := map[string][]float64{}
	for range rounds {
		for name, job := range map[string]*child{"empty": empty, "bpftrace": scripted, "node": traced, "rank": rank} {
			times[name] = append(times[name], job.nanosecondsEach("pairs", pairsEach)/1000)
		}
		times["wrapped"] = append(times["wrapped"], traced.nanosecondsEach("wrapped", pairsEach)/1000)
		times["mappings"] = append(times["mappings"], traced.nanosecondsEach("mappings", pairsEach)/1000)
		times["plain mappings"] = append(times["plain mappings"], empty.nanosecondsEach("mappings", pairsEach)/1000)
	}
	tracer.detach()
	rank.finish()
	if err := errors.Join(b.checkWhole(tracer.trace, 2*rounds*pairsEach), b.checkWhole(rankTrace, rounds*pairsEach)); err != nil {
		return err
	}

	took := func(name string) float64 { return median(times[name]) }
	ratio := func(name, to string) float64 {
		ratios := slices.Clone(times[name])
		for i := range ratios {
			ratios[i] /= times[to][i]
		}
		return median(ratios)
	}
	for _, form := range [][2]string{{"node", "one tracer"}, {"rank", "a tracer for each rank"}} {
		b.print(figure{
			what:     "An acquire and release pair with a 20-frame stack, " + form[1],
			measured: fmt.Sprintf("%.1f µs: %.2f times empty probes, %.2f times bpftrace", took(form[0]), ratio(form[0], "empty"), ratio(form[0], "bpftrace")),
			baseline: fmt.Sprintf("empty entry and return probes %.1f µs; a bpftrace leak script %.1f µs", took("empty"), took("bpftrace")),
			target:   "at most 1.2 times empty probes, and no slower than bpftrace", isMet: ratio(form[0], "empty") <= 1.2 && ratio(form[0], "bpftrace") <= 1,
		})
	}
	b.print(figure{what: "The same through ibv_reg_mr, which calls a second probed function", measured: fmt.Sprintf("%.1f µs", took("wrapped"))})
	b.print(figure{what: "An mmap and munmap pair", measured: fmt.Sprintf("%.1f µs", took("mappings")), baseline: fmt.Sprintf("%.1f µs untraced", took("plain mappings"))})
	return nil
}

// checkWhole makes sure that a time was not gained by doing less.
func (b *bench) checkWhole(trace string, pairs int64) error {
	file := must(os.Open(trace))
	defer file.Close()
	a := analyzer.New(analyzer.Options{})
	check(a.Add(trace, file))
	r := a.Report()
	const frames = 20 + 1 // with the probed function
	var deep int64
	for _, site := range r.Sites {
		if site.Kind == "mr" && site.StackCut == "" && len(site.Stack) == frames {
			deep += site.Acquired.Count
		}
	}
	if deep != pairs || r.LostEvents > 0 {
		return fmt.Errorf("of %d acquires, %d have a whole stack; %d events were lost", pairs, deep, r.LostEvents)
	}
	return nil
}

func measureFlatOut(b *bench) error {
	const seconds = 60
	for _, form := range [][2]string{{"NO_RANK=", "one tracer"}, {"PMI_RANK=0", "a tracer for each rank"}} {
		trace := b.newPath("job.mrt")
		job, _ := b.startCosts(form[0], b.fixture("mrtrace"), "run", "--require-probes", "-o", trace, "--")
		job.ask("seconds", seconds)
		_, pairs := job.answer()
		share := cpuTime(job.Process.Pid).Seconds() / seconds
		job.finish()
		r := b.reportOn(trace)
		recorded := registrations(r).Acquired + registrations(r).Released
		b.print(figure{
			what:     fmt.Sprintf("One thread calling flat out for %d s, %s", seconds, form[1]),
			measured: fmt.Sprintf("%d recorded, %d lost, %d stacks cut; the tracer takes %.0f%% of a core", recorded, r.LostEvents, r.CutStacks, 100*share),
			baseline: fmt.Sprintf("%d calls made", 2*pairs),
			target:   "no event lost, no stack cut", isMet: recorded == int64(2*pairs) && r.LostEvents == 0 && r.CutStacks == 0,
		})
		size := float64(must(os.Stat(trace)).Size()) / float64(recorded)
		b.print(figure{what: "The size of that trace", measured: fmt.Sprintf("%.1f bytes an event", size), target: "12 bytes", isMet: size <= 12})
		decoding, _, err := timeDecoding(trace)
		check(err)
		b.print(reportRate("report on that trace", int(recorded), must(b.timeReport(3, trace)).elapsed, decoding))
	}
	return nil
}
