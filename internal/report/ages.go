package report

import (
	"fmt"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

// ageChart is a histogram of the ages of some of a finding's objects. A leak has as many of each age.
type ageChart struct {
	Title  string
	Oldest string // the end of the scale
	Bars   []ageBar
}

type ageBar struct {
	Title   string
	Percent int64 // of the highest
}

// ageCharts has one for the objects that were held to the end and one for those released, if there are any.
func ageCharts(f *analyzer.Finding) (charts []ageChart) {
	noun := kindNamed(f.Kind).noun()
	add := func(title string, amountOf func(analyzer.Age) analyzer.Amount) {
		var highest, total int64
		for _, age := range f.Ages {
			highest = max(highest, amountOf(age).Count)
			total += amountOf(age).Count
		}
		if highest <= 0 {
			return
		}
		oldest := f.Ages[len(f.Ages)-1].To
		c := ageChart{Title: fmt.Sprintf(title, units.Count(total, noun)), Oldest: units.Duration(oldest)}
		for _, age := range f.Ages {
			amount := amountOf(age)
			c.Bars = append(c.Bars, ageBar{
				Title: fmt.Sprintf("%s to %s: %s, %s", units.Duration(age.From), units.Duration(age.To),
					units.Count(amount.Count, noun), units.Bytes(amount.Bytes)),
				Percent: int64(100 * float64(amount.Count) / float64(highest)),
			})
		}
		charts = append(charts, c)
	}
	add("%s held at the end, by age", func(age analyzer.Age) analyzer.Amount { return age.Held })
	add("%s released, by lifetime", func(age analyzer.Age) analyzer.Amount { return age.Released })
	return charts
}
