package trace

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
)

// Records are protobuf messages, laid out by their `field` tags. Signed
// integers are zigzag varints, and lists repeat their field.

var errMalformed = errors.New("malformed record")

// layout maps a struct's field numbers to field indexes and back.
type layout struct {
	numbers []protowire.Number
	indexes map[protowire.Number]int
}

var layouts sync.Map

func layoutOf(t reflect.Type) *layout {
	if known, ok := layouts.Load(t); ok {
		return known.(*layout)
	}
	l := &layout{indexes: map[protowire.Number]int{}}
	for i := range t.NumField() {
		number, err := strconv.Atoi(t.Field(i).Tag.Get("field"))
		if err != nil {
			panic("trace: " + t.Name() + " has a field with no number")
		}
		l.numbers = append(l.numbers, protowire.Number(number))
		l.indexes[protowire.Number(number)] = i
	}
	layouts.Store(t, l)
	return l
}

func appendMessage(b []byte, message reflect.Value) []byte {
	for i, number := range layoutOf(message.Type()).numbers {
		field := message.Field(i)
		if field.Kind() == reflect.Slice {
			for j := range field.Len() {
				b = appendField(b, number, field.Index(j))
			}
		} else if !field.IsZero() {
			b = appendField(b, number, field)
		}
	}
	return b
}

func appendField(b []byte, number protowire.Number, v reflect.Value) []byte {
	switch {
	case v.Type() == bucketType && v.CanAddr():
		return appendBucket(b, number, v.Addr().Interface().(*Bucket))
	case v.Kind() == reflect.Struct:
		return appendBytesField(b, number, appendMessage(nil, v))
	case v.Kind() == reflect.String:
		return appendBytesField(b, number, []byte(v.String()[:min(v.Len(), maxTextLength)]))
	case v.Kind() == reflect.Bool:
		return appendVarintField(b, number, protowire.EncodeBool(v.Bool()))
	case v.CanInt():
		return appendVarintField(b, number, protowire.EncodeZigZag(v.Int()))
	default:
		return appendVarintField(b, number, v.Uint())
	}
}

func appendBytesField(b []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, number, protowire.BytesType), value)
}

func appendVarintField(b []byte, number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.VarintType), value)
}

// wireField is one field as it stands in a message.
type wireField struct {
	number protowire.Number
	kind   protowire.Type
	varint uint64
	bytes  []byte
}

func cutField(b []byte) (field wireField, rest []byte, err error) {
	var n int
	if field.number, field.kind, n = protowire.ConsumeTag(b); n < 0 {
		return field, nil, errMalformed
	}
	b = b[n:]
	switch field.kind {
	case protowire.VarintType:
		field.varint, n = protowire.ConsumeVarint(b)
	case protowire.BytesType:
		field.bytes, n = protowire.ConsumeBytes(b)
	default:
		n = protowire.ConsumeFieldValue(field.number, field.kind, b)
	}
	if n < 0 {
		return field, nil, errMalformed
	}
	return field, b[n:], nil
}

func parseMessage(b []byte, message reflect.Value) error {
	indexes := layoutOf(message.Type()).indexes
	for len(b) > 0 {
		field, rest, err := cutField(b)
		if err != nil {
			return err
		}
		b = rest
		index, known := indexes[field.number]
		if !known {
			continue
		}
		v := message.Field(index)
		if v.Kind() == reflect.Slice {
			if limit := listLimit(v.Type()); v.Len() == limit {
				return fmt.Errorf("a list is longer than the limit of %d", limit)
			}
			v.Grow(1)
			v.SetLen(v.Len() + 1)
			v = v.Index(v.Len() - 1)
		}
		if err := parseField(field, v); err != nil {
			return err
		}
	}
	return nil
}

func parseField(field wireField, v reflect.Value) error {
	want := protowire.VarintType
	if v.Kind() == reflect.Struct || v.Kind() == reflect.String {
		want = protowire.BytesType
	}
	switch {
	case field.kind != want:
		return errMalformed
	case v.Type() == bucketType:
		return parseBucket(field.bytes, v.Addr().Interface().(*Bucket))
	case v.Kind() == reflect.Struct:
		return parseMessage(field.bytes, v)
	case len(field.bytes) > maxTextLength:
		return fmt.Errorf("a text is longer than the limit of %d bytes", maxTextLength)
	case v.Kind() == reflect.String:
		v.SetString(string(field.bytes))
	case v.Kind() == reflect.Bool:
		v.SetBool(field.varint != 0)
	case v.CanInt():
		v.SetInt(protowire.DecodeZigZag(field.varint))
	default:
		v.SetUint(field.varint)
	}
	return nil
}
