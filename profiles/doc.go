// Package profiles turns an analysis into a pprof profile, so that `go tool pprof` and other
// viewers can show who holds and who leaks memory. The profile carries its own symbols, so
// pprof needs none of the job's files.
//
// Analyse some traces with package analyzer, pass the report to [FromReport], and write the result:
//
//	p, err := profiles.FromReport(a.Report(), profiles.Options{Kind: analyzer.KindMR})
//	...
//	err = p.Write(file)
//
// Then `go tool pprof -top FILE` lists the functions that leak: leaked_space is the default sample type if anything
// has leaked, and inuse_space otherwise.
//
// # Samples
//
// A sample is what one stack acquired on one device in one process. It has six values, in this
// order. Those that end in _space are bytes, and the others are counts.
//
//	inuse_space, inuse_objects    held at [analyzer.Options.InUseAt]
//	alloc_space, alloc_objects    acquired during the whole trace
//	leaked_space, leaked_objects  part of a finding with the verdict [analyzer.Leak]
//
// Its labels are all strings, for pprof's -tagfocus and -tags:
//
//	kind         of memory, such as [analyzer.KindMR]
//	library      the one that acquired the memory, or else the user's module
//	host, pid    of the process
//	rank         if the process has one
//	device       the adapter or GPU, if there is one
//	sampled      "true" for heap figures that are estimates
//	unconfirmed  "true" if the stack only found a heap or an arena full
//
// What an unconfirmed stack seems to have leaked is charged to the frame [unconfirmed], and to no function.
//
// The profile's comments are the leaks' margins of error, the commands that would settle
// the suspects, and the report's warnings.
//
// # Kinds overlap
//
// A registered buffer is both host memory and an RDMA registration. So each kind is a root frame of
// its own, and the sum over kinds means nothing. [Options.Kind] selects one.
//
// # Reports from JSON
//
// A profile is made of [analyzer.Report.Sites], which the JSON report does not have. [FromReport]
// refuses a report that was decoded from JSON. [Build] takes it, and gives only its leaks.
package profiles
