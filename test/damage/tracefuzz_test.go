package damage

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

var optionChoices = []analyzer.Options{
	{}, {InUseAt: analyzer.AtEnd}, {InUseAt: 4 * time.Second}, {From: 3 * time.Second}, {From: 3 * time.Second, To: 9 * time.Second},
	{Suppressions: []analyzer.Suppression{{Pattern: "libucp"}}},
}

// survive takes a trace through the ledger, the analyzer and every view.
func survive(t *testing.T, file []byte, choice uint8) {
	options := optionChoices[int(choice)%len(optionChoices)]
	r, err := analyze(file, options)
	if err == nil && choice >= 128 {
		options.Base = r
		r, err = analyze(file, options)
	}
	if err != nil {
		if !strings.HasPrefix(err.Error(), traceName+": ") {
			t.Errorf("the error does not name the file: %v", err)
		}
		return
	}
	if views(t, r); r.Verdict == analyzer.Benign && slices.ContainsFunc(r.Warnings, isAboutTheFile) {
		t.Errorf("the verdict is benign, with the warnings %q", r.Warnings)
	}
}

// FuzzTraceBytes goes behind the checksum and the compression, which would stop every mutation.
func FuzzTraceBytes(f *testing.F) {
	var start []byte
	for _, checkpoint := range []bool{false, true} {
		file, records := fileOf(richRecords(f, checkpoint)), []byte{}
		start = file[:fileHeaderSize]
		from := fileHeaderSize
		for _, end := range blockEnds(file) {
			var err error
			if records, err = unpacker.DecodeAll(file[from+blockHeaderSize:end], records); err != nil {
				f.Fatal(err)
			}
			from = end
		}
		f.Add(records, uint8(0))
	}
	f.Fuzz(func(t *testing.T, records []byte, choice uint8) { survive(t, appendRecords(start, records), choice) })
}

// An edit is two bytes that choose a record, and one each for a field and a value.
const editSize = 4

// FuzzTraceRecords edits fields and moves records. Few mutations of bytes leave a record that parses.
func FuzzTraceRecords(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for i := range 64 {
		edits := make([]byte, editSize*(1+i%8))
		_, _ = random.Read(edits)
		f.Add(edits, uint8(5*i), i%2 == 0)
	}
	for _, checkpoint := range []bool{false, true} { // an empty stack, which once was a panic
		for i, record := range richRecords(f, checkpoint) {
			if stack, isStack := record.(*trace.Stack); isStack {
				f.Add([]byte{byte(i), 0, byte(len(stack.Locations)), 0}, uint8(len(optionChoices)*25), checkpoint)
			}
		}
	}
	files := map[bool][]byte{false: fileOf(richRecords(f, false)), true: fileOf(richRecords(f, true))}
	f.Fuzz(func(t *testing.T, edits []byte, choice uint8, checkpoint bool) {
		records := testenv.Records(t, files[checkpoint])
		for ; len(edits) >= editSize && len(records) > 0; edits = edits[editSize:] {
			records = edit(records, int(binary.LittleEndian.Uint16(edits))%len(records), int(edits[2]), int(edits[3]))
		}
		survive(t, fileOf(records), choice)
	})
}

func edit(records []trace.Record, i, field, value int) []trace.Record {
	const remove, repeat, swap = 250, 252, 254
	switch other := (i + value) % len(records); field &^ 1 {
	case remove:
		return slices.Delete(records, i, i+1)
	case repeat:
		return slices.Insert(records, other, records[i])
	case swap:
		records[i], records[other] = records[other], records[i]
	default:
		fields := fieldsOf(reflect.ValueOf(records[i]).Elem())
		set(fields[field%len(fields)], value)
	}
	return records
}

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
	"SLURM_PROCID=-1", "SLURM_PROCID=2000000000", "SLURM_NTASKS=2000000000", "SLURM_NTASKS=-1", "OMPI_COMM_WORLD_SIZE=9223372036854775807",
	"OMPI_COMM_WORLD_RANK=9223372036854775807", "UCX_RCACHE_MAX_SIZE=1e999", "SLURM_STEP_ID=x",
}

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

func oddNumber(old int64, choice int) int64 {
	switch n := int64(choice % 64); choice / 64 {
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
