package trace

import (
	"fmt"
	"reflect"
	"strconv"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
)

// Records are protobuf messages, laid out by their `field` tags. Signed integers are zigzag
// varints, lists repeat their field, and a field that is zero is left out.
//
// Generated protobuf code would not do: the records are the program's own types, and a
// reader has to refuse a long list before it has allocated it.

// layout maps a struct's field indexes to field numbers and back.
type layout struct {
	numbers []protowire.Number
	indexes map[protowire.Number]int
}

// layouts has a *layout for each reflect.Type that has been met.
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

// appendMessage appends the fields of a struct.
func appendMessage(b []byte, message reflect.Value) []byte {
	for i, number := range layoutOf(message.Type()).numbers {
		field := message.Field(i)
		switch {
		case field.Kind() == reflect.Slice:
			for j := range field.Len() {
				b = appendField(b, number, field.Index(j))
			}
		case !field.IsZero():
			b = appendField(b, number, field)
		}
	}
	return b
}

// appendField appends one value that is not a list.
func appendField(b []byte, number protowire.Number, v reflect.Value) []byte {
	switch {
	case v.Type() == bucketType && v.CanAddr():
		return appendBucket(b, number, v.Addr().Interface().(*Bucket))
	case v.Kind() == reflect.Struct:
		return appendBytesField(b, number, appendMessage(nil, v))
	case v.Kind() == reflect.String:
		text := v.String()[:min(v.Len(), maxTextLength)]
		return appendBytesField(b, number, []byte(text))
	case v.Kind() == reflect.Bool:
		return appendVarintField(b, number, protowire.EncodeBool(v.Bool()))
	case v.CanInt():
		return appendVarintField(b, number, protowire.EncodeZigZag(v.Int()))
	default:
		return appendVarintField(b, number, v.Uint())
	}
}

// parseMessage sets the fields of a struct. It skips those of later releases.
func parseMessage(b []byte, message reflect.Value) error {
	indexes := layoutOf(message.Type()).indexes
	return eachField(b, func(field wireField) error {
		index, known := indexes[field.number]
		if !known {
			return nil
		}
		v := message.Field(index)
		if v.Kind() == reflect.Slice {
			return parseElement(field, v)
		}
		return parseField(field, v)
	})
}

// parseElement adds an element to a list.
func parseElement(field wireField, list reflect.Value) error {
	length := list.Len()
	if length == listLimit(list.Type()) {
		return fmt.Errorf("a list is longer than the limit of %d", length)
	}
	list.Grow(1)
	list.SetLen(length + 1)
	return parseField(field, list.Index(length))
}

// parseField sets one value that is not a list.
func parseField(field wireField, v reflect.Value) error {
	wireType := protowire.VarintType
	if v.Kind() == reflect.Struct || v.Kind() == reflect.String {
		wireType = protowire.BytesType
	}
	if field.wireType != wireType {
		return errMalformed
	}
	switch {
	case v.Type() == bucketType:
		return parseBucket(field.bytes, v.Addr().Interface().(*Bucket))
	case v.Kind() == reflect.Struct:
		return parseMessage(field.bytes, v)
	case v.Kind() == reflect.String:
		if len(field.bytes) > maxTextLength {
			return fmt.Errorf("a text is longer than the limit of %d bytes", maxTextLength)
		}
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
