package trace

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"testing"
)

func startReadAhead(t *testing.T, in io.Reader) *ReadAhead {
	t.Helper()
	r, err := NewReader(in)
	if err != nil {
		t.Fatal(err)
	}
	ahead := NewReadAhead(r)
	t.Cleanup(ahead.Close)
	return ahead
}

func TestReadAheadGivesTheRecordsAndThenTheError(t *testing.T) {
	want, file := sampleTrace(t, 3*chunkRecords)
	ahead := startReadAhead(t, bytes.NewReader(append(file, 0)))
	got, err := collect(ahead.Next)
	if !errors.Is(err, errCut) || !reflect.DeepEqual(got, want) {
		t.Errorf("got %d records and %v, want %d and a cut", len(got), err, len(want))
	}
}

func TestReadAheadCanBeClosedBeforeTheEnd(t *testing.T) {
	_, file := sampleTrace(t, 2*chunksAhead*chunkRecords)
	if _, err := startReadAhead(t, bytes.NewReader(file)).Next(); err != nil {
		t.Fatal(err)
	}
}

type panickingReader struct{}

func (panickingReader) Read([]byte) (int, error) { panic("in the reader") }

func TestReadAheadPanicsOnItsUsersGoroutine(t *testing.T) {
	_, file := sampleTrace(t, 0)
	ahead := startReadAhead(t, io.MultiReader(bytes.NewReader(file), panickingReader{}))
	defer func() {
		if got := recover(); got != "in the reader" {
			t.Errorf("recovered %v", got)
		}
	}()
	_, _ = collect(ahead.Next)
}
