// Package analyzer turns mrtrace's traces into a report: which memory of a job grows, which line is responsible,
// and what to change. It needs no privilege, no device and none of the traced job's files.
//
// Make an [Analyzer], give it the traces of one run, and ask for the [Report]:
//
//	a := analyzer.New(analyzer.Options{})
//	if err := a.Add("job.mrt", file); err != nil {
//		return err
//	}
//	for _, f := range a.Report().Findings {
//		if f.Verdict == analyzer.Leak {
//			fmt.Println(f.Kind, f.Bytes, f.Evidence, f.Advice)
//		}
//	}
//
// # Reading a report
//
// [Report.Verdict] is the answer in a word. [Benign] means that nothing piled up in what
// was watched. [Undecided] means that the traces don't settle it, and a finding or one of
// [Report.Warnings] says why. To fail a build, compare with [Verdict.AtLeast].
//
// A kind of memory, such as [KindMR] or [KindHost], is a sort of object that a program acquires and releases.
// [Report.Triage] says of each kind whether it grows, and [Process.Kinds] has each process's figures.
// Kinds overlap, as when a registration pins host memory, so never add them up.
//
// A site is a place in the code that acquires memory. A [Finding] is what one rule, such as
// [RuleGrowth], says about one site in all ranks of a job. Findings come most harmful first, and
// include benign ones, such as a pool that is held to the end. The user's line is Stack[OwnFrame]
// and the function whose memory it is, which can be in a library, is Stack[SiteFrame]. Either
// index is -1 if there is no such frame.
//
// # Choosing what is reported
//
// [Options] limit the analysis to a stretch of time, hide known leaks by the
// patterns of [ParseSuppressions], and set aside what an earlier run had too.
//
// # Stability
//
// A Report encodes to the JSON of `mrtrace report --format json`. Later releases can add fields, kinds and
// rules, and never rename or remove one. Sentences, such as [Finding.Evidence], are for people and can change.
package analyzer
