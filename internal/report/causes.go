package report

import (
	"github.com/mrtrace/mrtrace/analyzer"
)

// cause is some findings that are linked. People are shown them as one.
type cause struct {
	lead   *analyzer.Finding
	others []*analyzer.Finding
}

// causesOf groups the findings that people are shown, in the report's order.
func causesOf(r *analyzer.Report, findings []*analyzer.Finding) (causes []cause) {
	isTaken := map[*analyzer.Finding]bool{}
	for _, lead := range findings {
		if isTaken[lead] {
			continue
		}
		isTaken[lead] = true
		c := cause{lead: lead}
		for _, i := range lead.Linked {
			if other := &r.Findings[i]; !isTaken[other] {
				isTaken[other] = true
				c.others = append(c.others, other)
			}
		}
		causes = append(causes, c)
	}
	return causes
}
