// Package compat holds mrtrace to what its releases have promised. It has only tests.
//
// # Golden reports
//
// testdata/golden has each report of each trace in fixtures/traces. After adding a trace, or
// changing a report on purpose, run this and read the difference before committing it:
//
//	go test ./test/compat -update
//
// # Old traces
//
// format1.mrt and arm64-library.mrt stand for the traces that users have kept. Their totals came from
// the traced programs and the kernel, and hold whatever else changes in their reports.
//
// # Releases
//
// testdata/releases has a folder for each release, which is never edited. It lists the release's
// Go API, commands, flags, JSON names and pprof names. The tree may add to them, but may not
// remove or change one. To add a release, run this at its commit:
//
//	go test ./test/compat -release v1.2.3
package compat
