package report

import (
	_ "embed" // for the page
	"html/template"
	"io"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
)

//go:embed page.html
var pageSource string

var htmlPage = template.Must(template.New("page").Funcs(template.FuncMap{"text": Printable, "lower": strings.ToLower}).Parse(pageSource))

type htmlFinding struct {
	analyzer.Finding
	Headline, Who, Amount, Spread, Links string
	Rows, OtherRows                      []row
	Shares                               []string
	Chart                                *chart
}

// HTML writes the report as one page that loads nothing and runs nothing. The report needs its Curves.
func HTML(w io.Writer, r *analyzer.Report) error {
	const mostFindings = 50
	page := struct {
		Verdict, Sentence, Extent string
		Triage, Notes             []line
		Charts                    []*chart
		HeatMaps                  []heatMap
		Findings                  []htmlFinding
		More                      int
	}{Extent: extent(r), Triage: append(append(triage(r), kernelTotals(r)...), jobLines(r)...), Notes: footnotes(r), Charts: chartsByKind(r), HeatMaps: heatMaps(r)}
	page.Verdict, page.Sentence = Answer(r)
	found := suspects(r)
	for _, f := range found[:min(len(found), mostFindings)] {
		page.Findings = append(page.Findings, htmlFinding{
			Finding: f, Headline: headline(f), Who: whoOf(f, r), Amount: amountOf(f) + limitOf(f), Spread: spreadOf(f, r), Links: linksOf(f, r),
			Rows: fold(f.Stack, f.OwnFrame, f.SiteFrame), OtherRows: fold(f.OtherStack, f.OtherOwnFrame, -1), Shares: callersOf(f),
			Chart: chartOf("In the process that has the most", []analyzer.Curve{f.Curve}),
		})
	}
	page.More = len(found) - len(page.Findings)
	return htmlPage.Execute(w, page)
}
