package testenv

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Records returns all the records of a trace that must be whole.
func Records(t testing.TB, file []byte) (records []trace.Record) {
	t.Helper()
	reader, err := trace.NewReader(bytes.NewReader(file))
	for err == nil {
		var record trace.Record
		if record, err = reader.Next(); err == nil {
			if event, isEvent := record.(*trace.Event); isEvent {
				record = new(*event)
			}
			records = append(records, record)
		}
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	return records
}
