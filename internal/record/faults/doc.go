// Package faults is the source that samples page faults with their stacks, in processes whose memory grows with no call
// to explain it. It uses perf events, which most kernels let a user open on their own processes, and holds no thread.
//
//	Source   chooses the processes                       source_linux.go
//	subject  samples the threads of one that fault most  subject_linux.go
//	event    is the perf event of one thread             event_linux.go
//	touches  finds whose pages stay                      touches.go
package faults
