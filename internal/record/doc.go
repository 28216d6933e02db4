// Package record is the recorder: it starts or joins a job, takes records from its sources,
// keeps a ledger of them and writes them to a trace.
//
//	Session    the loop, with Run and Attach       session.go, run.go, attach.go, finish.go
//	Source     what feeds it: package ebpf,        source.go
//	           totals, preload or faults
//	Task       work that recurs beside the loop    periodic.go; samples.go, counts.go, gpus.go, regions.go,
//	                                               residency.go, libraries.go, progress.go
//	Processes  those that are being traced         processes.go, untraced.go
//	Recorder   the ledger and the trace            recorder.go, clock.go, log.go, generation.go
//	           and what a shortened one forgets    forget.go, signature.go, numbering.go
//
// One goroutine, the loop's, owns all of these. Slow work runs beside it and comes back through
// Session.Post. No panic on any of those goroutines ends the program: see Session.Go.
package record
