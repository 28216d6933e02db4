package report

import (
	"crypto/sha256"
	_ "embed" // for the page
	"encoding/base64"
	"html/template"
	"io"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
)

const maxHTMLFindings = 50

var htmlDetail = detail{folding{callers: 4, inside: 12}, 8}

var (
	//go:embed page.html
	pageSource string
	//go:embed flame.js
	flameScript string
)

var pageFunctions = template.FuncMap{"text": Printable, "lower": strings.ToLower}

var pageTemplate = template.Must(template.New("page").Funcs(pageFunctions).Parse(pageSource))

// htmlPage is what page.html shows.
type htmlPage struct {
	Verdict, Sentence string
	Extent            string
	Findings          []htmlFinding
	MoreFindings      int
	Overview          []paragraph
	Charts            []*chart
	Flames            []flameGraph
	HeatMaps          []*heatMap
	Notes             []paragraph

	// The page's policy lets only the script with this hash run.
	Script     template.JS
	ScriptHash string
}

type htmlFinding struct {
	findingView
	Chart     *chart
	AgeCharts []ageChart
}

// HTML writes the report as one page that loads nothing. It has charts only if the report was made with
// [analyzer.Options.Curves], and flame graphs only if it has its Sites.
func HTML(w io.Writer, r *analyzer.Report) error {
	shown, more := firstOf(causesOf(r, shownFindings(r)), maxHTMLFindings)
	hash := sha256.Sum256([]byte(flameScript))
	page := htmlPage{
		Extent:       extent(r),
		MoreFindings: more,
		Overview:     overview(r),
		Charts:       chartsByKind(r),
		Flames:       flameGraphs(r),
		HeatMaps:     heatMaps(r),
		Notes:        notes(r),
		Script:       template.JS(flameScript),
		ScriptHash:   base64.StdEncoding.EncodeToString(hash[:]),
	}
	page.Verdict, page.Sentence = Answer(r)
	for _, c := range shown {
		f := c.lead
		page.Findings = append(page.Findings, htmlFinding{
			findingView: viewFinding(c, r, htmlDetail),
			Chart:       newChart("In the process that has the most", kindNamed(f.Kind), []analyzer.Curve{f.Curve}),
			AgeCharts:   ageCharts(f),
		})
	}
	return pageTemplate.Execute(w, page)
}
