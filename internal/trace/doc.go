// Package trace is the event model, the table of kinds and the .mrt file format.
//
// A trace is a sequence of records: a [Writer] appends them, and a [Reader] returns them in order.
// The file has three layers, which docs/trace-format.md specifies:
//
//   - block.go frames compressed blocks, and limits.go bounds what they may unpack into.
//   - message.go encodes each record as a protobuf message. A `field` tag is its field number.
//   - batch.go stores events by column, as they are nearly all of a trace.
//
// docs/trace.proto publishes the records and the enumerations, and a test holds it to this package.
// So a new record, field or value needs a line there too. No number is ever changed or reused.
package trace
