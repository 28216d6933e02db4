package cli

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/outfile"
	"github.com/mrtrace/mrtrace/test/testenv"
)

func TestAPanicInTheConclusionIsAWarning(t *testing.T) {
	traces, _ := filepath.Glob(filepath.Join(testenv.Root(), "fixtures", "traces", "*.mrt"))
	contents, err := os.ReadFile(traces[0])
	if err != nil {
		t.Fatal(err)
	}
	sound := func(out io.Writer) error {
		_, err := out.Write(contents)
		return err
	}
	for name, c := range map[string]struct {
		summary   record.Summary
		hasReport bool
	}{
		"before the verdict": {summary: func(io.Writer) error { panic("planted bug") }},
		"after the verdict":  {summary: sound, hasReport: true},
	} {
		t.Run(name, func(t *testing.T) {
			var said strings.Builder
			original := stderr
			stderr = &said
			defer func() { stderr = original }()

			flags := &captureFlags{file: &outfile.File{Path: "job.mrt"}}
			report := flags.conclude(c.summary, func(*analyzer.Report) { panic("planted bug") })
			const warning = "warning: internal error in the analysis: planted bug"
			if (report != nil) != c.hasReport || !strings.Contains(said.String(), warning) {
				t.Errorf("there is a report: %t, and it said %q", report != nil, &said)
			}
		})
	}
}
