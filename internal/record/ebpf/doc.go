// Package ebpf is the source that follows processes with BPF programs, keeps probes on their
// libraries, and writes what they do. It needs privilege, and x86-64 or arm64.
//
// The ring's records are handled in order on the session's goroutine, so each call is seen in the
// address space that it was made in. Source hands each record to the part whose job it is:
//
//	lifecycle       forks, execs and exits                      lifecycle.go
//	processTable    what each part keeps for a process          processes.go
//	joiner          the processes that attach selects           join.go
//	spaces          the code that each has mapped               spaces.go
//	placer          probes on that code                         placement.go, targets.go, breakpoints.go, leases.go
//	                and those that many processes share         sharing.go
//	debuggers       processes that must go without              debuggers.go
//	waits           threads that wait for their probes          waits.go
//	guardianLink    and those that are held until then          guardian.go, holds.go
//	callWriter      calls of probed functions                   calls.go
//	syscallWriter   system calls that change host memory        syscalls.go
//	stackReader     the stacks of both                          stacks.go, python.go
//	heapWindow      every malloc, for --heap                    heapwindow.go
//	heapSampler     some mallocs, where a heap grows            heapsample.go, heapgrowth.go, heapfollow.go
//	sampleBudget    what those samples may cost                 heapbudget.go
//	reconciler      the ledger against the kernel's regions     reconcile.go
//	lossCounter     what found no room in the ring              losses.go
//	checker         what the records have missed                check.go
//
// Times are of two kinds. Those of package bpf are a record.Uptime, and the rest are on the trace's clock.
package ebpf
