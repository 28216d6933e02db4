package growth

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// The rules set a rise of the resident size against what the heap's blocks gained, whatever their verdict.

// MostGained returns how many bytes the lasting blocks can have added to the heap in a period.
func (j *Judge) MostGained(in sites.Period) int64 {
	gain := j.censusOf(j.account.Sites).gainIn(in)
	return footprint(float64(gain.Bytes), float64(gain.Count)) + trace.Margin(gain.Variance)
}

// LargestGain returns the cause whose lasting blocks gained the most in a period, and the bytes that all
// surely gained together. It leaves out the start-up, and causes for which it is usual to hold blocks for some time.
func (j *Judge) LargestGain(in sites.Period, usual time.Duration) (_ sites.Objects, total int64) {
	var largest sites.Group
	var most int64
	var variance float64
	for _, cause := range j.judged.ByCause() {
		c := j.censusOf(cause)
		if scale(c.lifetime(j.Work), limits.OverdueAge) >= usual {
			continue
		}
		gain := c.gainIn(in)
		total += footprint(float64(gain.Bytes), float64(gain.Count))
		variance += gain.Variance
		if gain.Bytes > most {
			most = gain.Bytes
			largest = cause
		}
	}
	objects := sites.Objects{Shares: sites.Shares{}}
	for _, site := range largest {
		if gain := j.censusOf(sites.Group{site}).gainIn(in); gain.Bytes > 0 {
			objects.Sites = append(objects.Sites, site)
			objects.Shares[site] = trace.Amount{Count: max(gain.Count, 1), Bytes: gain.Bytes}
		}
	}
	return objects, total - trace.Margin(variance)
}

// footprint is the memory that some blocks take at most: allocators add a header, and round sizes up.
func footprint(bytes, count float64) int64 {
	const overhead = 24
	return int64(bytes + overhead*count)
}
