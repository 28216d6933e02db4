// Package report writes an analysis for people and for programs: as text with [TextOptions.Write],
// as [HTML] or [JSON], or as the [Live] views of `mrtrace top`.
//
// Text and HTML say the same things in the same words, and differ in layout and in what they fold. In order:
//
//	the answer                   answer.go, headline.go
//	the findings, by cause       causes.go, finding.go, stack.go, names.go, callers.go
//	the kinds of memory          kindtable.go; in full, triage.go, usage.go and totals.go
//	ranks, and killed processes  jobs.go, ends.go
//	the notes                    notes.go
//
// What is said of a kind of memory comes from its row in package trace, by way of kinds.go.
// Names are the traced user's text, so every format keeps them from driving a terminal.
package report
