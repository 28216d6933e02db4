package trace

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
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

func filled(prototype Record, random *rand.Rand) Record {
	record := reflect.New(reflect.TypeOf(prototype).Elem())
	fill(record.Elem(), random)
	return record.Interface()
}

// sampleTrace has every type of record, in a block each. Events follow the first, and up to 5 each other one.
func sampleTrace(t testing.TB, events int) (records []Record, file []byte) {
	random := rand.New(rand.NewPCG(1, 1))
	var out bytes.Buffer
	w := NewWriter(&out)
	for number := range 100 {
		if recordTypes[number] == nil {
			continue
		}
		block := []Record{filled(recordTypes[number], random)}
		for i := range events {
			event := filled(&Event{}, random).(*Event)
			event.Thread, event.Stack = uint32(i%2), 1
			block = append(block, event)
		}
		for _, record := range block {
			w.Write(record)
		}
		if err := w.Flush(); err != nil {
			t.Fatal(err)
		}
		records, events = append(records, block...), min(events, 5)
	}
	return records, out.Bytes()
}

func readAll(file []byte) (records []Record, err error) {
	r, err := NewReader(bytes.NewReader(file))
	for err == nil {
		var record Record
		if record, err = r.Next(); err == nil {
			if event, ok := record.(*Event); ok {
				record = new(*event)
			}
			records = append(records, record)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return records, err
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
	for i := range file {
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
	first := len(magic) + 4
	second := first + blockHeaderSize + int(binary.LittleEndian.Uint32(file[first:]))
	if _, err := readAll(slices.Delete(file, first, second)); err == nil {
		t.Error("no error")
	}
}

func TestOversizedBlockIsRefusedAtOnce(t *testing.T) {
	_, file := sampleTrace(t, 0)
	binary.LittleEndian.PutUint32(file[len(magic)+4:], 1<<31)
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
	if got, err := readAll(out.Bytes()); err != nil || len(got) != 1+processes || len(got[0].(*Device).Name) != maxTextLength {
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
	device := protowire.AppendFixed64(protowire.AppendTag(appendBytesField(nil, 1, []byte("mlx5_0")), 77, protowire.Fixed64Type), 1)
	var batch batchWriter
	batch.add(&Event{Time: time.Second, Length: 9})
	block := appendBytesField(nil, 999, []byte("a new record"))
	block = appendBytesField(block, 3, device)
	block = appendBytesField(block, eventsField, appendBytesField(batch.finish(), 99, []byte{2}))

	got, err := readAll(withBlock(block))
	if diff := cmp.Diff([]Record{&Device{Name: "mlx5_0"}, &Event{Time: time.Second, Length: 9}}, got); err != nil || diff != "" {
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
	if _, err := readAll([]byte(magic + "\x02\x00\x00\x00")); err == nil || !strings.Contains(err.Error(), "use a newer mrtrace") {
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
