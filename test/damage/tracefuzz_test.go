package damage

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

var optionChoices = []analyzer.Options{
	{},
	{InUseAt: analyzer.AtEnd},
	{InUseAt: 4 * time.Second},
	{From: 3 * time.Second},
	{From: 3 * time.Second, To: 9 * time.Second},
	{Suppressions: []analyzer.Suppression{{Pattern: "libucp"}}},
}

// firstChoiceWithBase and those above it also compare the trace with itself.
const firstChoiceWithBase = 128

// survive takes a trace through the ledger, the analyzer and every view.
func survive(t *testing.T, file []byte, choice uint8) {
	options := optionChoices[int(choice)%len(optionChoices)]
	r, err := analyze(file, options)
	if err == nil && choice >= firstChoiceWithBase {
		options.Base = r
		r, err = analyze(file, options)
	}
	if err != nil {
		if !namesTheFile(err) {
			t.Errorf("the error does not name the file: %v", err)
		}
		return
	}
	views(t, r)
	if r.Verdict == analyzer.Benign && slices.ContainsFunc(r.Warnings, isAboutTheFile) {
		t.Errorf("the verdict is benign, with the warnings %q", r.Warnings)
	}
}

// FuzzTraceBytes goes behind the checksum and the compression, which would stop every mutation.
func FuzzTraceBytes(f *testing.F) {
	whole := fileOf(richRecords(f, false))
	f.Add(encodedRecords(whole), uint8(0))
	f.Add(encodedRecords(fileOf(richRecords(f, true))), uint8(0))
	f.Fuzz(func(t *testing.T, records []byte, choice uint8) {
		survive(t, appendRecords(whole[:fileHeaderSize], records), choice)
	})
}

// An edit is two bytes that choose a record, and one each for a field and a value.
const editSize = 4

// These two fields each stand for an edit of the whole record.
const (
	removeRecord = 250
	repeatRecord = 252
	swapRecords  = 254
)

// FuzzTraceRecords edits fields and moves records. Few mutations of bytes leave a record that parses.
func FuzzTraceRecords(f *testing.F) {
	seeds := 64
	if testing.Short() {
		seeds = 8
	}
	random := rand.NewChaCha8([32]byte{})
	for i := range seeds {
		edits := make([]byte, editSize*(1+i%8))
		_, _ = random.Read(edits)
		f.Add(edits, uint8(5*i), i%2 == 0)
	}
	for _, checkpoint := range []bool{false, true} { // each stack made empty, with a base
		for i, record := range richRecords(f, checkpoint) {
			if stack, isStack := record.(*trace.Stack); isStack {
				f.Add([]byte{byte(i), 0, byte(len(stack.Locations)), 0}, uint8(len(optionChoices)*25), checkpoint)
			}
		}
	}

	whole := fileOf(richRecords(f, false))
	withCheckpoint := fileOf(richRecords(f, true))
	f.Fuzz(func(t *testing.T, edits []byte, choice uint8, checkpoint bool) {
		file := whole
		if checkpoint {
			file = withCheckpoint
		}
		records := testenv.Records(t, file)
		for ; len(edits) >= editSize && len(records) > 0; edits = edits[editSize:] {
			i := int(binary.LittleEndian.Uint16(edits)) % len(records)
			records = edit(records, i, int(edits[2]), int(edits[3]))
		}
		survive(t, fileOf(records), choice)
	})
}

func edit(records []trace.Record, i, field, value int) []trace.Record {
	other := (i + value) % len(records)
	switch field {
	case removeRecord, removeRecord + 1:
		return slices.Delete(records, i, i+1)
	case repeatRecord, repeatRecord + 1:
		return slices.Insert(records, other, records[i])
	case swapRecords, swapRecords + 1:
		records[i], records[other] = records[other], records[i]
	default:
		fields := fieldsOf(reflect.ValueOf(records[i]).Elem())
		set(fields[field%len(fields)], value)
	}
	return records
}

// fieldsOf returns all numbers, texts and lists in a record, each list after its elements.
func fieldsOf(v reflect.Value) (fields []reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for _, field := range v.Fields() {
			fields = append(fields, fieldsOf(field)...)
		}
		return fields
	case reflect.Slice:
		for _, element := range v.Seq2() {
			fields = append(fields, fieldsOf(element)...)
		}
	}
	return append(fields, v)
}

var oddTexts = []string{
	"", "\xff\x1b[2J", "<script>", "=", "main", "malloc", "MPI_Init", "libmpi.so.40", "libcuda.so.1", "1.", "mpirun",
	"SLURM_PROCID=-1", "SLURM_PROCID=2000000000", "SLURM_NTASKS=2000000000", "SLURM_NTASKS=-1",
	"OMPI_COMM_WORLD_SIZE=9223372036854775807", "OMPI_COMM_WORLD_RANK=9223372036854775807",
	"UCX_RCACHE_MAX_SIZE=1e999", "SLURM_STEP_ID=x",
}

// set changes a field, in a way that a byte chooses.
func set(v reflect.Value, value int) {
	switch {
	case v.Kind() == reflect.Slice && (value%2 == 0 || v.Len() > 16):
		v.SetLen(value / 2 % (v.Len() + 1))
	case v.Kind() == reflect.Slice:
		v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
	case v.Kind() == reflect.String:
		v.SetString(oddTexts[value%len(oddTexts)])
	case v.Kind() == reflect.Bool:
		v.SetBool(!v.Bool())
	case v.CanInt():
		v.SetInt(oddNumber(v.Int(), value))
	default:
		v.SetUint(uint64(oddNumber(int64(v.Uint()), value)))
	}
}

// oddNumber is small, or is the old one with a bit flipped, or some pages away from it, or extreme.
func oddNumber(old int64, choice int) int64 {
	n := int64(choice % 64)
	switch choice / 64 {
	case 0:
		return n % 32
	case 1:
		return old ^ 1<<n
	case 2:
		return old + (n-32)*page
	default:
		return []int64{0, -1, math.MaxInt64, math.MinInt64, -old, 1 << 50, 1 << 57, -page}[n%8]
	}
}
