//go:build linux

package main

import (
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
	for start, build := range map[string]string{"pushes": "sim-push", "endbr64 and pushes": "sim-cet", "a push and a sub": "sim"} {
		benchmarks["pair of functions that start with "+start] = func(b *bench) error { return measurePair(b, build) }
	}
	benchmarks["flat out"] = measureFlatOut
}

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
uretprobe:%[1]s:ibv_dereg_mr { if (!retval) { delete(@bytes[@region[tid]]); delete(@stack[@region[tid]]); } delete(@region[tid]); }`
)

func (b *bench) startScripted(build, script string) *child {
	job, library := b.startCostsOn(build)
	bpftrace := b.start("bpftrace", "-q", "-B", "none", "-e", fmt.Sprintf(script, library))
	_, err := bpftrace.stdout.ReadString('\n')
	bpftrace.check(err)
	return job
}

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
func measurePair(b *bench, build string) error {
	const rounds, pairsEach = 101, 2000
	empty, library := b.startCostsOn(build)
	for _, l := range placeEmptyProbes(library, empty.Process.Pid) {
		defer l.Close()
	}
	trusting, checking := b.startScripted(build, trustingScript), b.startScripted(build, checkingScript)
	traced, _ := b.startCostsOn(build)
	tracer := b.attach([]*child{traced})
	rankTrace := b.newPath("rank.mrt")
	rank, _ := b.startCostsOn(build, "PMI_RANK=0", b.fixture("mrtrace"), "run", "--require-probes", "-o", rankTrace, "--")

	times := map[string][]float64{}
	for range rounds {
		for name, job := range map[string]*child{"empty": empty, "trusting": trusting, "checking": checking, "node": traced, "rank": rank} {
			times[name] = append(times[name], job.nanosecondsEach("pairs", pairsEach)/1000)
		}
		times["wrapped"] = append(times["wrapped"], traced.nanosecondsEach("wrapped", pairsEach)/1000)
		times["mappings"] = append(times["mappings"], traced.nanosecondsEach("mappings", pairsEach)/1000)
		times["plain mappings"] = append(times["plain mappings"], empty.nanosecondsEach("mappings", pairsEach)/1000)
	}
	tracer.detach()
	rank.finish()
	// A time must not be gained by doing less. A rank's small ring can overflow now and then.
	if whole, ofRank := wholeStacks(tracer.trace), wholeStacks(rankTrace); whole != 2*rounds*pairsEach || ofRank < rounds*pairsEach*98/100 {
		return fmt.Errorf("%d of %d acquires have a whole stack, and %d of the rank's %d", whole, 2*rounds*pairsEach, ofRank, rounds*pairsEach)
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
			what: "An acquire and release pair with a 20-frame stack, " + form[1],
			measured: fmt.Sprintf("%.1f µs: %.2f times empty probes; %.2f and %.2f times bpftrace",
				took(form[0]), ratio(form[0], "empty"), ratio(form[0], "trusting"), ratio(form[0], "checking")),
			baseline: fmt.Sprintf("empty entry and return probes %.1f µs; a bpftrace leak script %.1f µs, or %.1f µs if it checks that releases succeed",
				took("empty"), took("trusting"), took("checking")),
			target: "at most 1.2 times empty probes, and no slower than either script", isMet: ratio(form[0], "empty") <= 1.2 && ratio(form[0], "trusting") <= 1,
		})
	}
	b.print(figure{what: "The same through ibv_reg_mr, which calls a second probed function", measured: fmt.Sprintf("%.1f µs", took("wrapped"))})
	b.print(figure{what: "An mmap and munmap pair", measured: fmt.Sprintf("%.1f µs", took("mappings")), baseline: fmt.Sprintf("%.1f µs untraced", took("plain mappings"))})
	return nil
}

func wholeStacks(trace string) (deep int64) {
	file := must(os.Open(trace))
	defer file.Close()
	a := analyzer.New(analyzer.Options{})
	check(a.Add(trace, file))
	const frames = 20 + 1 // with the probed function
	for _, site := range a.Report().Sites {
		if site.Kind == "mr" && site.StackCut == "" && len(site.Stack) == frames {
			deep += site.Acquired.Count
		}
	}
	return deep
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
