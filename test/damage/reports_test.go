package damage

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/report"
	"github.com/mrtrace/mrtrace/profiles"
)

const traceName = "job.mrt"

func analyze(file []byte, options analyzer.Options) (*analyzer.Report, error) {
	options.Curves = true
	a := analyzer.New(options)
	if err := a.Add(traceName, bytes.NewReader(file)); err != nil {
		return nil, err
	}
	return a.Report(), nil
}

// views returns a report in every form that a user can ask for.
func views(t *testing.T, r *analyzer.Report) map[string]string {
	t.Helper()
	profile := profiles.Build(r, profiles.Options{})
	if err := profile.CheckValid(); err != nil {
		t.Fatal(err)
	}
	all := map[string]string{"pprof": profile.String()}
	writers := map[string]func(io.Writer, *analyzer.Report) error{
		"text": report.TextOptions{}.Write, "JSON": report.JSON, "HTML": report.HTML,
	}
	for name, write := range writers {
		var out strings.Builder
		if err := write(&out, r); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		all[name] = out.String()
	}
	if !json.Valid([]byte(all["JSON"])) {
		t.Fatal("the JSON is not valid")
	}
	return all
}

// answer is a report without what says that it is of a damaged file.
func answer(r *analyzer.Report) string {
	rest := *r
	rest.Verdict = ""
	rest.Warnings = slices.DeleteFunc(slices.Clone(r.Warnings), isAboutTheFile)
	return string(must(json.Marshal(rest)))
}

func isAboutTheFile(warning string) bool { return strings.HasPrefix(warning, traceName+" is ") }

func namesTheFile(err error) bool {
	return err != nil && strings.HasPrefix(err.Error(), traceName+": ")
}
