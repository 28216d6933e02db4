package damage

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/report"
	"github.com/mrtrace/mrtrace/profiles"
)

const (
	traceName       = "job.mrt"
	fileHeaderSize  = 12
	blockHeaderSize = 12
)

func analyze(file []byte, options analyzer.Options) (*analyzer.Report, error) {
	options.Curves = true
	a := analyzer.New(options)
	if err := a.Add(traceName, bytes.NewReader(file)); err != nil {
		return nil, err
	}
	return a.Report(), nil
}

// views returns a report in every form that a user can ask for.
func views(t *testing.T, r *analyzer.Report) map[string]string {
	t.Helper()
	profile := profiles.Build(r, profiles.Options{})
	if err := profile.CheckValid(); err != nil {
		t.Fatal(err)
	}
	all := map[string]string{"pprof": profile.String()}
	for name, write := range map[string]func(io.Writer, *analyzer.Report) error{"text": report.Text, "JSON": report.JSON, "HTML": report.HTML} {
		var out strings.Builder
		if err := write(&out, r); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		all[name] = out.String()
	}
	if !json.Valid([]byte(all["JSON"])) {
		t.Fatal("the JSON is not valid")
	}
	return all
}

// blockEnds follows docs/trace-format.md, as does appendBlock.
func blockEnds(file []byte) (ends []int) {
	for at := fileHeaderSize; at < len(file); {
		at += blockHeaderSize + int(binary.LittleEndian.Uint32(file[at:]))
		ends = append(ends, at)
	}
	return ends
}

var (
	packer, _   = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true))
	unpacker, _ = zstd.NewReader(nil)
)

func appendBlock(file, stored []byte, unpackedSize int) []byte {
	sizes := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, uint32(len(stored))), uint32(unpackedSize))
	checksum := crc32.Update(uint32(len(blockEnds(file))), crc32.MakeTable(crc32.Castagnoli), slices.Concat(sizes, stored))
	return slices.Concat(file, binary.LittleEndian.AppendUint32(sizes, checksum), stored)
}

func appendRecords(file, records []byte) []byte {
	return appendBlock(file, packer.EncodeAll(records, nil), len(records))
}

// answer is a report without what says that it is of a damaged file.
func answer(t *testing.T, r *analyzer.Report) string {
	rest := *r
	rest.Verdict, rest.Warnings = "", slices.DeleteFunc(slices.Clone(r.Warnings), isAboutTheFile)
	text, err := json.Marshal(rest)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func isAboutTheFile(warning string) bool { return strings.HasPrefix(warning, traceName+" is ") }

func TestDamageAtAnyByteGivesTheBlocksBeforeItAndAWarning(t *testing.T) {
	file := fileOf(richRecords(t, true))
	ends := blockEnds(file)
	soundStarts := map[int]string{}
	for i, end := range ends {
		r, err := analyze(file[:end], analyzer.Options{})
		if err != nil {
			t.Fatal(err)
		}
		soundStarts[i+1] = answer(t, r)
	}
	shown := map[string]bool{}
	check := func(what string, damaged []byte, at int) {
		soundBlocks, _ := slices.BinarySearch(ends, at+1)
		r, err := analyze(damaged, analyzer.Options{})
		if soundBlocks == 0 {
			if err == nil || !strings.HasPrefix(err.Error(), traceName+": ") {
				t.Fatalf("%s at byte %d gives the error %v", what, at, err)
			}
			return
		}
		i := -1
		if err == nil {
			i = slices.IndexFunc(r.Warnings, isAboutTheFile)
		}
		if i < 0 || r.Verdict == analyzer.Benign || answer(t, r) != soundStarts[soundBlocks] {
			t.Fatalf("%s at byte %d does not give %d blocks and a warning: %v, %+v", what, at, soundBlocks, err, r)
		}
		// The views are made of the report alone, so equal reports need one look.
		if key := fmt.Sprint(soundBlocks, strings.Map(withoutDigits, r.Warnings[i])); !shown[key] {
			shown[key] = true
			for name, view := range views(t, r) {
				if !strings.Contains(view, r.Warnings[i][:len(traceName+" is damaged")]) {
					t.Fatalf("%s at byte %d: the %s lacks the warning:\n%s", what, at, name, view)
				}
			}
		}
	}
	stride := 1
	if hasRaceDetector() { // which is ten times slower, and no byte matters to it
		stride = 31
	}
	for at := 0; at < len(file); at += stride {
		check("a cut", file[:at], at)
		changed := slices.Clone(file)
		changed[at] ^= 1 << (at % 8)
		check("a change", changed, at)
	}
	for i, end := range ends[:len(ends)-1] {
		block := file[end:ends[i+1]]
		check("a missing block", slices.Concat(file[:end], file[ends[i+1]:]), end)
		check("a repeated block", slices.Concat(file[:ends[i+1]], block, file[ends[i+1]:]), ends[i+1])
		check("a hole", slices.Concat(file[:end], make([]byte, len(block)), file[ends[i+1]:]), end)
	}
	for _, more := range [][]byte{{'\n'}, make([]byte, page), file} {
		check("more after the final clock", slices.Concat(file, more), len(file))
	}
}

func hasRaceDetector() bool {
	built, _ := debug.ReadBuildInfo()
	return slices.Contains(built.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func withoutDigits(r rune) rune {
	if '0' <= r && r <= '9' {
		return -1
	}
	return r
}

// Names come last, so they can be what is missing.
func TestACutAfterTheChosenStretchIsNamedToo(t *testing.T) {
	file := fileOf(richRecords(t, false))
	ends := blockEnds(file)
	r, err := analyze(file[:ends[len(ends)-2]], analyzer.Options{To: 4 * time.Second})
	if err != nil || !slices.ContainsFunc(r.Warnings, isAboutTheFile) {
		t.Errorf("%v, %+v", err, r)
	}
}

// Otherwise the other tests would pass on a trace that reaches little.
func TestTheRichTraceHasEveryRule(t *testing.T) {
	for _, checkpoint := range []bool{false, true} {
		r, err := analyze(fileOf(richRecords(t, checkpoint)), analyzer.Options{})
		if err != nil || slices.ContainsFunc(r.Warnings, isAboutTheFile) {
			t.Fatal(err, r)
		}
		for rule := range strings.FieldsSeq(
			"growth freed-while-registered stale-registration ipc-outlives-owner hidden-reference duplicate failed-acquire failed-release") {
			if !slices.ContainsFunc(r.Findings, func(f analyzer.Finding) bool { return f.Rule == rule }) {
				t.Errorf("with checkpoint=%v, there is no finding of %s", checkpoint, rule)
			}
		}
	}
}
