package trace

import (
	"context"
	"encoding/binary"
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bufbuild/protocompile"
	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// These tests hold docs/trace.proto to this package. They pair things by their names, so
// that a wrong number on either side shows.

func compileProto(t *testing.T) protoreflect.FileDescriptor {
	t.Helper()
	compiler := protocompile.Compiler{Resolver: &protocompile.SourceResolver{ImportPaths: []string{"../../docs"}}}
	files, err := compiler.Compile(context.Background(), "trace.proto")
	if err != nil {
		t.Fatal(err)
	}
	return files[0]
}

// publishedNames has the few names that differ in the .proto beyond their spelling.
var publishedNames = map[string]string{"RKey": "rkey_xor_lkey"}

// plainName is equal for Go's and protobuf's spellings of a name.
func plainName[S ~string](name S) string {
	text := string(name)
	if published, differs := publishedNames[text]; differs {
		text = published
	}
	return strings.ToLower(strings.ReplaceAll(text, "_", ""))
}

// fieldNamed returns nil if the message has no such field.
func fieldNamed(message protoreflect.MessageDescriptor, goName string) protoreflect.FieldDescriptor {
	for i := range message.Fields().Len() {
		if field := message.Fields().Get(i); plainName(field.Name()) == plainName(goName) {
			return field
		}
	}
	return nil
}

// protoTypeOf is how the .proto has to spell a Go type.
func protoTypeOf(t reflect.Type, enums map[string]enum) string {
	_, isEnum := enums[t.Name()]
	isBitSet := t == reflect.TypeFor[Flags]()
	if t.Kind() == reflect.Struct || isEnum && !isBitSet {
		return t.Name()
	}
	switch t.Kind() {
	case reflect.Slice:
		return "repeated " + protoTypeOf(t.Elem(), enums)
	case reflect.Int32, reflect.Int64:
		return "s" + t.Kind().String()
	case reflect.Uint8, reflect.Uint16:
		return "uint32"
	}
	return t.Kind().String()
}

func declaredType(field protoreflect.FieldDescriptor) string {
	name := field.Kind().String()
	switch {
	case field.Message() != nil:
		name = string(field.Message().Name())
	case field.Enum() != nil:
		name = string(field.Enum().Name())
	}
	if field.IsPacked() {
		name = "packed " + name
	}
	if field.IsList() {
		name = "repeated " + name
	}
	return name
}

// declaration is a field of a message.
type declaration struct {
	Type   string
	Number int
}

// schema has the messages by name, and their fields by plain name.
type schema map[string]map[string]declaration

func (s schema) addStruct(t reflect.Type, enums map[string]enum) {
	fields := map[string]declaration{}
	s[t.Name()] = fields
	for field := range t.Fields() {
		number, _ := strconv.Atoi(field.Tag.Get("field"))
		fields[plainName(field.Name)] = declaration{protoTypeOf(field.Type, enums), number}
		part := field.Type
		if part.Kind() == reflect.Slice {
			part = part.Elem()
		}
		if part.Kind() == reflect.Struct {
			s.addStruct(part, enums)
		}
	}
}

// addEvents finds the column of each field of an Event by setting only that field.
func (s schema) addEvents() {
	const differences = "repeated packed sint64"
	s["Block"]["events"] = declaration{"repeated Events", eventsRecord}
	s["Events"] = map[string]declaration{
		"count": {"uint64", countField},
		"lane":  {"repeated packed uint64", laneField},
		"time":  {differences, timeField},
	}
	for field := range reflect.TypeFor[Event]().Fields() {
		if field.Name == "Time" {
			continue
		}
		var e Event
		setNumber(reflect.ValueOf(&e).Elem().FieldByIndex(field.Index), 1)
		values := rowOf(&e)
		s["Events"][plainName(field.Name)] = declaration{differences, firstColumnField + slices.Index(values[:], 1)}
	}
}

func TestTheProtoHasEveryRecordAndField(t *testing.T) {
	enums := goEnums(t)
	inGo := schema{"Block": {}}
	for number, record := range recordTypes {
		inGo["Block"][plainName(record.Name())] = declaration{"repeated " + record.Name(), int(number)}
		inGo.addStruct(record, enums)
	}
	inGo.addEvents()

	inProto := schema{}
	messages := compileProto(t).Messages()
	for i := range messages.Len() {
		message := messages.Get(i)
		fields := map[string]declaration{}
		for j := range message.Fields().Len() {
			field := message.Fields().Get(j)
			fields[plainName(field.Name())] = declaration{declaredType(field), int(field.Number())}
		}
		inProto[string(message.Name())] = fields
	}
	if diff := cmp.Diff(inGo, inProto); diff != "" {
		t.Errorf("Go (-) and docs/trace.proto (+) differ:\n%s", diff)
	}
}

// enum has the values by their plain names, without the type's name in front.
type enum map[string]int64

func (e enum) add(typeName, name string, value int64) {
	prefix := strings.TrimSuffix(plainName(typeName), "s") // Flags has FlagFailed
	e[strings.TrimPrefix(plainName(name), prefix)] = value
}

// goEnums returns the exported constants of each integer type that a record has.
// It reads the source, as reflection does not know constants.
func goEnums(t *testing.T) map[string]enum {
	t.Helper()
	paths, _ := filepath.Glob("*.go")
	positions := token.NewFileSet()
	var files []*ast.File
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(positions, path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}
	// No import is resolved, which the constants don't need.
	config := types.Config{IgnoreFuncBodies: true, Error: func(error) {}}
	checked, _ := config.Check("trace", positions, files, nil)

	stored := storedTypes()
	enums := map[string]enum{}
	for _, name := range checked.Scope().Names() {
		c, isConstant := checked.Scope().Lookup(name).(*types.Const)
		if !isConstant || !c.Exported() {
			continue
		}
		typeName := strings.TrimPrefix(c.Type().String(), "trace.")
		if !stored[typeName] {
			continue
		}
		if enums[typeName] == nil {
			enums[typeName] = enum{}
		}
		value, _ := constant.Int64Val(c.Val())
		enums[typeName].add(typeName, name, value)
	}
	return enums
}

// storedTypes has the names of all types that are in a record.
func storedTypes() map[string]bool {
	names := map[string]bool{}
	var add func(reflect.Type)
	add = func(t reflect.Type) {
		names[t.Name()] = true
		switch t.Kind() {
		case reflect.Slice:
			add(t.Elem())
		case reflect.Struct:
			for field := range t.Fields() {
				add(field.Type)
			}
		}
	}
	add(reflect.TypeFor[Event]())
	for _, record := range recordTypes {
		add(record)
	}
	return names
}

func TestTheProtoHasEveryEnumValue(t *testing.T) {
	inProto := map[string]enum{}
	enums := compileProto(t).Enums()
	for i := range enums.Len() {
		typeName := string(enums.Get(i).Name())
		values := enums.Get(i).Values()
		e := enum{}
		for j := range values.Len() {
			e.add(typeName, string(values.Get(j).Name()), int64(values.Get(j).Number()))
		}
		if values.Get(0).Number() != 0 {
			t.Errorf("%s does not start with 0, which an absent field is", typeName)
		}
		if e["none"] == 0 { // which has no name in Go
			delete(e, "none")
		}
		inProto[typeName] = e
	}
	if diff := cmp.Diff(goEnums(t), inProto); diff != "" {
		t.Errorf("Go (-) and docs/trace.proto (+) differ:\n%s", diff)
	}
}

func TestTracesReadTheSameThroughTheProto(t *testing.T) {
	block := compileProto(t).Messages().ByName("Block")
	wantRecords := func(t *testing.T, file []byte, want []Record) {
		got := readByProto(t, block, file)
		if len(got) != len(want) {
			t.Fatalf("got %d records, want %d", len(got), len(want))
		}
		for i := range want {
			if !reflect.DeepEqual(want[i], got[i]) {
				t.Fatalf("record %d in Go (-) and by the .proto (+):\n%s", i, cmp.Diff(want[i], got[i]))
			}
		}
	}
	t.Run("every record and field", func(t *testing.T) {
		records, file := sampleTrace(t, 5)
		wantRecords(t, file, records)
	})

	fixtures, _ := filepath.Glob("../../fixtures/traces/*.mrt")
	if len(fixtures) == 0 {
		t.Fatal("there are no fixtures")
	}
	for _, path := range fixtures {
		t.Run(filepath.Base(path), func(t *testing.T) {
			file, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			records, err := readAll(file)
			if err != nil {
				t.Fatal(err)
			}
			wantRecords(t, file, records)
		})
	}
}

// readByProto reads a trace as the comments of the .proto say, with none of this package's code.
func readByProto(t *testing.T, block protoreflect.MessageDescriptor, file []byte) (records []Record) {
	unpacker, err := zstd.NewReader(nil)
	if err != nil {
		t.Fatal(err)
	}
	defer unpacker.Close()
	const headerSize = 12 // of the file, and of a block
	for rest := file[headerSize:]; len(rest) > 0; {
		end := headerSize + binary.LittleEndian.Uint32(rest)
		unpacked, err := unpacker.DecodeAll(rest[headerSize:end], nil)
		if err != nil {
			t.Fatal(err)
		}
		rest = rest[end:]
		for len(unpacked) > 0 {
			_, _, size := protowire.ConsumeField(unpacked)
			records = append(records, recordsByProto(t, block, unpacked[:size])...)
			unpacked = unpacked[size:]
		}
	}
	return records
}

// recordsByProto decodes one field of a block.
func recordsByProto(t *testing.T, block protoreflect.MessageDescriptor, encoded []byte) []Record {
	parsed := dynamicpb.NewMessage(block)
	if err := proto.Unmarshal(encoded, parsed); err != nil {
		t.Fatal(err)
	}
	wantAllKnown(t, parsed)
	if batches := parsed.Get(fieldNamed(block, "Events")).List(); batches.Len() > 0 {
		return eventsByProto(t, batches.Get(0).Message())
	}
	for _, recordType := range recordTypes {
		field := fieldNamed(block, recordType.Name())
		if field != nil && parsed.Has(field) {
			record := reflect.New(recordType)
			setFromProto(t, record.Elem(), parsed.Get(field).List().Get(0))
			return []Record{record.Interface()}
		}
	}
	t.Fatalf("Go has no type for %v", parsed)
	return nil
}

func wantAllKnown(t *testing.T, message protoreflect.Message) {
	if unknown := message.GetUnknown(); len(unknown) > 0 {
		t.Fatalf("a %s has fields that the .proto lacks: %x", message.Descriptor().Name(), unknown)
	}
}

func setFromProto(t *testing.T, v reflect.Value, from protoreflect.Value) {
	switch value := from.Interface().(type) {
	case protoreflect.Message:
		wantAllKnown(t, value)
		for goField, part := range v.Fields() {
			if field := fieldNamed(value.Descriptor(), goField.Name); field != nil {
				setFromProto(t, part, value.Get(field))
			}
		}
	case protoreflect.List:
		for i := range value.Len() {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			setFromProto(t, v.Index(i), value.Get(i))
		}
	default:
		v.Set(reflect.ValueOf(value).Convert(v.Type()))
	}
}

func eventsByProto(t *testing.T, batch protoreflect.Message) (events []Record) {
	wantAllKnown(t, batch)
	column := func(goName string) protoreflect.List {
		field := fieldNamed(batch.Descriptor(), goName)
		if field == nil {
			t.Fatalf("the .proto has no column for %s", goName)
		}
		return batch.Get(field).List()
	}
	count := int(batch.Get(fieldNamed(batch.Descriptor(), "Count")).Uint())
	laneOf := column("Lane")

	decoded := make([]Event, count)
	for field := range reflect.TypeFor[Event]().Fields() {
		differences := column(field.Name)
		latest := map[uint64]uint64{} // by lane
		for i := range differences.Len() {
			lane := laneOf.Get(i).Uint()
			if field.Name == "Time" { // which is a difference from the previous event of any lane
				lane = 0
			}
			latest[lane] += uint64(differences.Get(i).Int())
			setNumber(reflect.ValueOf(&decoded[i]).Elem().FieldByIndex(field.Index), latest[lane])
		}
	}
	for i := range decoded {
		decoded[i].RKey ^= decoded[i].LKey
		events = append(events, &decoded[i])
	}
	return events
}

// setNumber keeps as many low bits as the integer has.
func setNumber(integer reflect.Value, value uint64) {
	integer.Set(reflect.ValueOf(value).Convert(integer.Type()))
}
