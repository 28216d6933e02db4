package trace

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protowire"
)

// fill sets every field, so that one which the format forgets shows up.
func fill(v reflect.Value, random *rand.Rand) {
	switch {
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), random)
		}
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fill(v.Index(1), random) // the first stays zero
	case v.Kind() == reflect.String:
		v.SetString("text\xff")
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(int64(random.Uint64()))
	default:
		v.SetUint(random.Uint64() | 1)
	}
}

func filled(recordType reflect.Type, random *rand.Rand) Record {
	record := reflect.New(recordType)
	fill(record.Elem(), random)
	return record.Interface()
}

// sampleTrace has every type of record, in a block each. Events follow the first, and up to 5 each other one.
func sampleTrace(t testing.TB, events int) (records []Record, file []byte) {
	random := rand.New(rand.NewPCG(1, 1))
	var out bytes.Buffer
	w := NewWriter(&out)
	for _, number := range slices.Sorted(maps.Keys(recordTypes)) {
		block := []Record{filled(recordTypes[number], random)}
		for i := range events {
			event := filled(reflect.TypeFor[Event](), random).(*Event)
			event.Thread = uint32(i % 2) // so that they take turns in two lanes
			event.Stack = 1
			block = append(block, event)
		}
		for _, record := range block {
			w.Write(record)
		}
		if err := w.Flush(); err != nil {
			t.Fatal(err)
		}
		records = append(records, block...)
		events = min(events, 5)
	}
	return records, out.Bytes()
}

func readAll(file []byte) ([]Record, error) {
	r, err := NewReader(bytes.NewReader(file))
	if err != nil {
		return nil, err
	}
	return collect(r.Next)
}

// collect returns the records up to the end, or up to an error.
func collect(next func() (Record, error)) (records []Record, _ error) {
	for {
		record, err := next()
		if errors.Is(err, io.EOF) {
			return records, nil
		}
		if err != nil {
			return records, err
		}
		if event, isEvent := record.(*Event); isEvent {
			record = new(*event)
		}
		records = append(records, record)
	}
}

// A round trip would not notice a change that the writer and the reader make alike.
func TestAReleasedTraceIsWrittenAgainWithTheSameRecordBytes(t *testing.T) {
	file, err := os.ReadFile("../../fixtures/traces/format1.mrt")
	if err != nil {
		t.Fatal(err)
	}
	r, err := NewReader(bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	for {
		field, err := r.nextField()
		if errors.Is(err, io.EOF) {
			return
		}
		if err != nil {
			t.Fatal(err)
		}
		want := appendBytesField(nil, field.number, field.bytes)
		records, err := readAll(withBlock(want))
		if err != nil {
			t.Fatal(err)
		}
		var got Writer
		for _, record := range records {
			if event, isEvent := record.(*Event); isEvent {
				got.batch.add(event)
			} else {
				got.appendRecord(record)
			}
		}
		got.endBatch()
		if !bytes.Equal(got.block, want) {
			t.Fatalf("a record of type %d in the block at byte %d is written differently", field.number, r.offset)
		}
	}
}

func TestEveryFieldSurvives(t *testing.T) {
	for _, events := range []int{0, 5, maxBatchEvents + 1} {
		want, file := sampleTrace(t, events)
		if got, err := readAll(file); err != nil || !reflect.DeepEqual(want, got) {
			t.Fatalf("with %d events a block: %v\n%s", events, err, cmp.Diff(want[:18], got[:min(len(got), 18)]))
		}
	}
}

func TestDamageGivesASoundStart(t *testing.T) {
	whole, file := sampleTrace(t, 1)
	stride := 1
	if testing.Short() {
		stride = 37
	}
	for i := 0; i < len(file); i += stride {
		changed := slices.Clone(file)
		changed[i] ^= 1 << (i % 8)
		got, err := readAll(changed)
		if err == nil {
			t.Fatalf("a change at byte %d went unnoticed", i)
		}
		cut, _ := readAll(file[:i])
		for _, start := range [][]Record{got, cut} {
			if len(start) > 0 && !reflect.DeepEqual(start, whole[:len(start)]) {
				t.Fatalf("damage at byte %d gave different records", i)
			}
		}
	}
}

func TestAMissingBlockIsNoticed(t *testing.T) {
	_, file := sampleTrace(t, 1)
	first := fileHeaderSize
	second := first + blockHeaderSize + int(binary.LittleEndian.Uint32(file[first:]))
	if _, err := readAll(slices.Delete(file, first, second)); err == nil {
		t.Error("no error")
	}
}

func TestOversizedBlockIsRefusedAtOnce(t *testing.T) {
	_, file := sampleTrace(t, 0)
	binary.LittleEndian.PutUint32(file[fileHeaderSize+storedSizeAt:], 1<<31)
	if _, err := readAll(file); err == nil || !strings.Contains(err.Error(), "the limit is") {
		t.Errorf("got %v", err)
	}
}

func TestWhatTheWriterWritesIsWithinTheLimits(t *testing.T) {
	var out bytes.Buffer
	w := NewWriter(&out)
	w.Write(&Device{Name: strings.Repeat("n", 2*maxTextLength)})
	const processes = 4 * freeCost / processCost // which compress to nothing
	for range processes {
		w.Write(&Process{})
	}
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	got, err := readAll(out.Bytes())
	if err != nil || len(got) != 1+processes || len(got[0].(*Device).Name) != maxTextLength {
		t.Errorf("read %d records: %v", len(got), err)
	}
}

func withBlock(block []byte) []byte {
	var out bytes.Buffer
	w := NewWriter(&out)
	w.block = block
	_ = w.Flush()
	return out.Bytes()
}

func TestAdditionsOfLaterReleasesAreSkipped(t *testing.T) {
	device := appendBytesField(nil, 1, []byte("mlx5_0"))
	device = protowire.AppendTag(device, 77, protowire.Fixed64Type)
	device = protowire.AppendFixed64(device, 1)
	var batch batchWriter
	batch.add(&Event{Time: time.Second, Length: 9})
	block := appendBytesField(nil, 999, []byte("a new record"))
	block = appendBytesField(block, 3, device)
	block = appendBytesField(block, eventsRecord, appendBytesField(batch.finish(), 99, []byte{2}))

	got, err := readAll(withBlock(block))
	want := []Record{&Device{Name: "mlx5_0"}, &Event{Time: time.Second, Length: 9}}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestOtherFilesAreNamedAsSuch(t *testing.T) {
	for _, file := range []string{"hello", "#!/bin/sh\necho this is long enough\n"} {
		if _, err := readAll([]byte(file)); !errors.Is(err, ErrNotTrace) {
			t.Errorf("%q: %v", file, err)
		}
	}
	if _, err := readAll(nil); !errors.Is(err, errEmpty) {
		t.Errorf("an empty file: %v", err)
	}
	_, err := readAll([]byte(magic + "\x02\x00\x00\x00"))
	if err == nil || !strings.Contains(err.Error(), "use a newer mrtrace") {
		t.Errorf("version 2: %v", err)
	}
}

// FuzzBlock goes behind the checksum, which would otherwise stop every mutation.
func FuzzBlock(f *testing.F) {
	records, _ := sampleTrace(f, 2)
	for _, record := range records {
		w := NewWriter(io.Discard)
		w.Write(record)
		w.endBatch()
		f.Add(w.block)
	}
	f.Fuzz(func(t *testing.T, block []byte) {
		first, err := readAll(withBlock(block))
		if err != nil {
			return
		}
		var out bytes.Buffer
		w := NewWriter(&out)
		for _, record := range first {
			w.Write(record)
			_ = w.Flush()
		}
		if second, err := readAll(out.Bytes()); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("writing it again changes it: %v", err)
		}
	})
}
