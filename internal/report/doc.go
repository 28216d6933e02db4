// Package report writes an analysis for people and for programs: as [Text], [HTML] or [JSON], or as
// the [Live] views of `mrtrace top`.
//
// Text and HTML say the same things in the same words, and differ only in layout. In order:
//
//	the answer                   answer.go, headline.go
//	a line for each kind         triage.go, usage.go
//	the kernel's totals          totals.go
//	ranks, and killed processes  jobs.go, ends.go
//	the findings                 finding.go, stack.go, callers.go
//	the notes                    notes.go
//
// What is said of a kind of memory comes from its row in package trace, by way of kinds.go.
// Names are the traced user's text, so every format keeps them from driving a terminal.
package report
