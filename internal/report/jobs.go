package report

import (
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

// LacksRanks reports whether a job had ranks that no trace has.
func LacksRanks(job analyzer.Job) bool { return len(job.Missing) > 0 || job.Watched == 0 }

// missingRanks is "3 of 4 ranks watched" for the first job that lacks ranks, or empty if none does.
func missingRanks(r *analyzer.Report) string {
	i := slices.IndexFunc(r.Jobs, LacksRanks)
	if i < 0 {
		return ""
	}
	job := r.Jobs[i]
	if len(r.Jobs) > 1 && job.ID != "" {
		return watchedRanks(job) + " in job " + job.ID
	}
	return watchedRanks(job)
}

func watchedRanks(job analyzer.Job) string {
	switch {
	case job.LauncherFailed:
		return "the launcher failed, and no rank was seen"
	case job.Size > 0:
		return fmt.Sprintf("%d of %d ranks watched", job.Watched, job.Size)
	case job.Watched == 0:
		return "no rank watched"
	default:
		return units.Count(job.Watched, "rank") + " watched"
	}
}

// jobParagraphs says which ranks there are, and which stand out.
func jobParagraphs(r *analyzer.Report) []paragraph {
	const maxJobs = 10
	if len(r.Jobs) == 1 && isUnremarkable(r.Jobs[0]) {
		return nil
	}
	var paragraphs []paragraph
	shown, more := firstOf(r.Jobs, maxJobs)
	for _, job := range shown {
		paragraphs = append(paragraphs, paragraph{"ranks", describeJob(job)})
	}
	if more > 0 {
		paragraphs = append(paragraphs, paragraph{"ranks", fmt.Sprintf("... and %s.", units.Count(more, "more job"))})
	}
	return paragraphs
}

func isUnremarkable(job analyzer.Job) bool {
	return len(job.Hosts) == 1 && !LacksRanks(job) && len(job.Outliers) == 0
}

func describeJob(job analyzer.Job) string {
	text := watchedRanks(job)
	if job.ID != "" {
		text = fmt.Sprintf("Job %s: %s", job.ID, text)
	}
	switch {
	case len(job.Hosts) > maxListed:
		text += " on " + units.Count(len(job.Hosts), "host")
	case len(job.Hosts) > 0:
		text += " on " + shortList(job.Hosts)
	}
	text += "."
	if len(job.Missing) > 0 && !job.LauncherFailed {
		text += fmt.Sprintf(" Missing: %s.", rankList(job.Missing))
	}
	var outliers []string
	for _, o := range job.Outliers {
		outliers = append(outliers, fmt.Sprintf("rank %d with %s of %s (median %s)",
			o.Rank, units.Bytes(o.Bytes), kindNamed(o.Kind).Title, units.Bytes(o.MedianBytes)))
	}
	if len(outliers) > 0 {
		text += " Outliers: " + shortList(outliers) + "."
	}
	return text
}
