//go:build linux

package main

import "fmt"

func measureFlatOut(b *bench) error {
	const seconds = 60
	for _, form := range []struct{ variable, tracers string }{
		{asNode, "one tracer"},
		{asRank, "a tracer for each rank"},
	} {
		trace := b.newPath("job.mrt")
		tracer := b.startCosts(b.underRun(form.variable, trace, noPreload)...)
		tracer.ask("seconds", seconds)
		_, pairs := tracer.answer()
		share := cpuTime(tracer.pid()).Seconds() / seconds
		tracer.finish()

		r := b.reportOn(trace)
		recorded, _ := registrations(r)
		b.print(figure{
			what: fmt.Sprintf("One thread calling flat out for %d s, %s", seconds, form.tracers),
			measured: fmt.Sprintf("%d recorded, %d lost, %d stacks cut; the tracer takes %.0f%% of a core",
				recorded, r.LostEvents, r.CutStacks, 100*share),
			baseline: fmt.Sprintf("%d calls made", 2*pairs),
			target:   "no event lost, no stack cut",
			isMet:    recorded == int64(2*pairs) && r.LostEvents == 0 && r.CutStacks == 0,
		})
		b.print(traceSizeFigure(fileSize(trace), recorded))
		decoding, _ := timeDecoding(trace)
		cost, _ := b.timeReport(3, trace)
		b.print(reportRateFigure("report on that trace", recorded, cost.elapsed, decoding))
	}
	return nil
}
