// Package preload is the tracer's side of the library that `run` loads into a job, whose C is in preload/.
// [Install] puts the library where the job can load it, and a [Source] records the heap blocks that it samples.
// Where there are no probes, it records the calls that the library wraps, too.
//
// Each process sends a memfd, and a sample goes this way:
//
//	listener     takes the memfd, and learns its sender           listener.go, memory.go
//	Source       finds the sender among the traced processes      source.go, adopt.go
//	stream       is one process's part of the source              stream.go
//	reader       copies births and deaths out of the memfd        reader.go, layout.go
//	codeFinder   finds the files that the frames are in           code.go
//	joiner       completes stacks that a return probe has cut     join.go
//	batch        keeps them until the next flush, and thins them  batch.go, thin.go
//	stackTable   defines the stacks of those that are kept        stacks.go
//
// A call goes from the stream this way:
//
//	ringReader   copies it out of the memfd                       ring.go, chunks.go
//	writeInOrder puts it among the other processes' by its time   order.go
//	callWriter   makes an event of it, and notes what is unseen   calls.go, segments.go, coverage.go
//
// The job can write anything to a memfd at any time, and the tracer may have more privilege. So nothing
// there is trusted, and what a process can cost in time, memory and descriptors is bounded.
package preload

//go:generate ../../../preload/build
