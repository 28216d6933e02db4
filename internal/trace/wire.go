package trace

import (
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
)

var errMalformed = errors.New("malformed record")

// wireField is one field as it stands in a protobuf message.
type wireField struct {
	number   protowire.Number
	wireType protowire.Type
	varint   uint64 // for a VarintType
	bytes    []byte // for a BytesType; they lie in the message
}

// cutField splits a message into its first field and the rest.
func cutField(message []byte) (field wireField, rest []byte, err error) {
	var size int
	field.number, field.wireType, size = protowire.ConsumeTag(message)
	if size < 0 {
		return field, nil, errMalformed
	}
	rest = message[size:]
	switch field.wireType {
	case protowire.VarintType:
		field.varint, size = protowire.ConsumeVarint(rest)
	case protowire.BytesType:
		field.bytes, size = protowire.ConsumeBytes(rest)
	default:
		size = protowire.ConsumeFieldValue(field.number, field.wireType, rest)
	}
	if size < 0 {
		return field, nil, errMalformed
	}
	return field, rest[size:], nil
}

// eachField visits a message's fields, until one is malformed or visit fails.
func eachField(message []byte, visit func(wireField) error) error {
	for len(message) > 0 {
		field, rest, err := cutField(message)
		if err != nil {
			return err
		}
		if err := visit(field); err != nil {
			return err
		}
		message = rest
	}
	return nil
}

func appendBytesField(b []byte, number protowire.Number, value []byte) []byte {
	b = protowire.AppendTag(b, number, protowire.BytesType)
	return protowire.AppendBytes(b, value)
}

func appendVarintField(b []byte, number protowire.Number, value uint64) []byte {
	b = protowire.AppendTag(b, number, protowire.VarintType)
	return protowire.AppendVarint(b, value)
}
