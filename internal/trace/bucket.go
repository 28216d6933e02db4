package trace

import (
	"reflect"

	"google.golang.org/protobuf/encoding/protowire"
)

// Histories are nearly all of a ledger's summary, which a tracer writes again and again
// for its provisional verdict. So a Bucket is encoded without reflection, to the same bytes.

var bucketType = reflect.TypeFor[Bucket]()

// These repeat the `field` tags of Bucket and Amount, and a test holds them to those.
const (
	bucketFrom     = 1
	bucketTo       = 2
	bucketLow      = 3
	bucketHigh     = 4
	bucketLast     = 5
	bucketAcquired = 6
	bucketReleased = 7

	amountCount = 1
	amountBytes = 2
)

// The encoded sizes at their largest, for buffers on the stack.
const (
	maxSignedSize = 1 + 10 // a tag and a varint
	maxAmountSize = 2 * maxSignedSize
	maxBucketSize = 4*maxSignedSize + 3*(2+maxAmountSize)
)

func appendBucket(b []byte, number protowire.Number, bucket *Bucket) []byte {
	message := make([]byte, 0, maxBucketSize)
	message = appendSigned(message, bucketFrom, int64(bucket.From))
	message = appendSigned(message, bucketTo, int64(bucket.To))
	message = appendAmount(message, bucketLow, bucket.Low)
	message = appendAmount(message, bucketHigh, bucket.High)
	message = appendAmount(message, bucketLast, bucket.Last)
	message = appendSigned(message, bucketAcquired, bucket.Acquired)
	message = appendSigned(message, bucketReleased, bucket.Released)
	return appendBytesField(b, number, message)
}

func appendAmount(b []byte, number protowire.Number, amount Amount) []byte {
	if amount == (Amount{}) {
		return b
	}
	message := make([]byte, 0, maxAmountSize)
	message = appendSigned(message, amountCount, amount.Count)
	message = appendSigned(message, amountBytes, amount.Bytes)
	return appendBytesField(b, number, message)
}

func appendSigned(b []byte, number protowire.Number, value int64) []byte {
	if value == 0 {
		return b
	}
	return appendVarintField(b, number, protowire.EncodeZigZag(value))
}

func parseBucket(message []byte, bucket *Bucket) error {
	return eachField(message, func(field wireField) error {
		switch field.number {
		case bucketFrom:
			return parseSigned(field, (*int64)(&bucket.From))
		case bucketTo:
			return parseSigned(field, (*int64)(&bucket.To))
		case bucketLow:
			return parseAmount(field, &bucket.Low)
		case bucketHigh:
			return parseAmount(field, &bucket.High)
		case bucketLast:
			return parseAmount(field, &bucket.Last)
		case bucketAcquired:
			return parseSigned(field, &bucket.Acquired)
		case bucketReleased:
			return parseSigned(field, &bucket.Released)
		}
		return nil
	})
}

func parseAmount(message wireField, amount *Amount) error {
	if message.wireType != protowire.BytesType {
		return errMalformed
	}
	return eachField(message.bytes, func(field wireField) error {
		switch field.number {
		case amountCount:
			return parseSigned(field, &amount.Count)
		case amountBytes:
			return parseSigned(field, &amount.Bytes)
		}
		return nil
	})
}

func parseSigned(field wireField, value *int64) error {
	if field.wireType != protowire.VarintType {
		return errMalformed
	}
	*value = protowire.DecodeZigZag(field.varint)
	return nil
}
