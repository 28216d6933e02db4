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
	if err != nil {
		t.Fatal(err)
	}
	for {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return records
		}
		if err != nil {
			t.Fatal(err)
		}
		if event, isEvent := record.(*trace.Event); isEvent { // which the reader uses again
			record = new(*event)
		}
		records = append(records, record)
	}
}
