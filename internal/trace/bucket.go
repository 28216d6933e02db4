package trace

import (
	"reflect"

	"google.golang.org/protobuf/encoding/protowire"
)

// Histories are nearly all of a ledger's summary, which a tracer writes again and again
// for its provisional verdict. So a Bucket does without reflection.

var bucketType = reflect.TypeFor[Bucket]()

func appendSigned(b []byte, number protowire.Number, value int64) []byte {
	if value == 0 {
		return b
	}
	return appendVarintField(b, number, protowire.EncodeZigZag(value))
}

func appendBucket(b []byte, number protowire.Number, bucket *Bucket) []byte {
	var room [128]byte
	m := appendSigned(appendSigned(room[:0], 1, int64(bucket.From)), 2, int64(bucket.To))
	for i, amount := range [...]Amount{bucket.Low, bucket.High, bucket.Last} {
		if amount != (Amount{}) {
			var room [24]byte
			m = appendBytesField(m, protowire.Number(3+i), appendSigned(appendSigned(room[:0], 1, amount.Count), 2, amount.Bytes))
		}
	}
	return appendBytesField(b, number, appendSigned(appendSigned(m, 6, bucket.Acquired), 7, bucket.Released))
}

func parseBucket(b []byte, bucket *Bucket) error {
	amounts := [...]*Amount{3: &bucket.Low, 4: &bucket.High, 5: &bucket.Last}
	integers := [...]*int64{1: (*int64)(&bucket.From), 2: (*int64)(&bucket.To), 6: &bucket.Acquired, 7: &bucket.Released}
	return eachField(b, func(field wireField) error {
		if field.number < 3 || field.number > 5 {
			return setSigned(integers[:], field)
		} else if field.kind != protowire.BytesType {
			return errMalformed
		}
		amount := amounts[field.number]
		return eachField(field.bytes, func(field wireField) error { return setSigned([]*int64{1: &amount.Count, 2: &amount.Bytes}, field) })
	})
}

func eachField(b []byte, use func(wireField) error) (err error) {
	for len(b) > 0 && err == nil {
		var field wireField
		if field, b, err = cutField(b); err == nil {
			err = use(field)
		}
	}
	return err
}

// setSigned takes places by field number, and skips the fields beyond them.
func setSigned(places []*int64, field wireField) error {
	if int(field.number) >= len(places) {
		return nil
	} else if field.kind != protowire.VarintType {
		return errMalformed
	}
	*places[field.number] = protowire.DecodeZigZag(field.varint)
	return nil
}
