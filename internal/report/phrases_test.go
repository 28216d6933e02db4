package report

import (
	"slices"
	"testing"
)

func TestPercentagesAddUpTo100(t *testing.T) {
	for _, c := range []struct {
		parts []float64
		want  []int
	}{
		{[]float64{1, 1, 1}, []int{34, 33, 33}},
		{[]float64{0.505, 0.495}, []int{51, 49}},
		{[]float64{996, 4, 0}, []int{100, 0, 0}},
	} {
		if got := percentages(c.parts); !slices.Equal(got, c.want) {
			t.Errorf("%v: got %v", c.parts, got)
		}
	}
}
