package trace

import (
	"bytes"
	"math"
	"reflect"
	"testing"
)

func TestABucketIsLaidOutByItsTags(t *testing.T) {
	for _, want := range []Bucket{
		{},
		{From: 1, To: 2, Low: Amount{3, 4}, High: Amount{5, 0}, Last: Amount{0, -8}, Acquired: 9, Released: 10},
		{From: math.MinInt64, High: Amount{math.MaxInt64, math.MinInt64}},
	} {
		message := appendMessage(nil, reflect.ValueOf(want))
		if !bytes.Equal(appendBucket(nil, 9, &want), appendBytesField(nil, 9, message)) {
			t.Errorf("%+v is written differently", want)
		}
		var got Bucket
		if err := parseBucket(appendVarintField(message, 99, 1), &got); err != nil || got != want {
			t.Errorf("got %+v and %v, want %+v", got, err, want)
		}
		for i := range len(message) * 8 {
			changed := bytes.Clone(message)
			changed[i/8] ^= 1 << (i % 8)
			var quick, byTags Bucket
			quickErr := parseBucket(changed, &quick)
			err := parseMessage(changed, reflect.ValueOf(&byTags).Elem())
			if (quickErr == nil) != (err == nil) || err == nil && quick != byTags {
				t.Errorf("%x is %+v (%v), and by the tags %+v (%v)", changed, quick, quickErr, byTags, err)
			}
		}
	}
}
