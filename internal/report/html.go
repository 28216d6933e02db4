package report

import (
	_ "embed" // for the page
	"html/template"
	"io"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
)

const maxHTMLFindings = 50

//go:embed page.html
var pageSource string

var pageFunctions = template.FuncMap{"text": Printable, "lower": strings.ToLower}

var pageTemplate = template.Must(template.New("page").Funcs(pageFunctions).Parse(pageSource))

// htmlPage is what page.html shows.
type htmlPage struct {
	Verdict, Sentence string
	Extent            string
	Overview          []paragraph
	Charts            []*chart
	Findings          []htmlFinding
	MoreFindings      int
	HeatMaps          []*heatMap
	Notes             []paragraph
}

type htmlFinding struct {
	findingView
	Chart *chart
}

// HTML writes the report as one page that loads nothing and runs nothing.
// It has charts only if the report was made with [analyzer.Options.Curves].
func HTML(w io.Writer, r *analyzer.Report) error {
	shown, more := firstOf(shownFindings(r), maxHTMLFindings)
	page := htmlPage{
		Extent:       extent(r),
		Overview:     overview(r),
		Charts:       chartsByKind(r),
		MoreFindings: more,
		HeatMaps:     heatMaps(r),
		Notes:        notes(r),
	}
	page.Verdict, page.Sentence = Answer(r)
	for _, f := range shown {
		page.Findings = append(page.Findings, htmlFinding{
			findingView: viewFinding(f, r),
			Chart:       newChart("In the process that has the most", kindNamed(f.Kind), []analyzer.Curve{f.Curve}),
		})
	}
	return pageTemplate.Execute(w, page)
}
