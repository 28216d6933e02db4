package compat

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/cli"
	"github.com/mrtrace/mrtrace/internal/cli/ps"
)

// checkPromises fails for each line of a release's file that is not among the tree's lines.
func checkPromises(t *testing.T, file string, current []string) {
	t.Helper()
	slices.Sort(current)
	current = slices.Compact(current)
	for release, promises := range released(t, file, strings.Join(current, "\n")+"\n") {
		for promise := range strings.SplitSeq(strings.TrimSpace(promises), "\n") {
			if !slices.Contains(current, promise) {
				t.Errorf("gone or changed since %s: %s", release, promise)
			}
		}
	}
}

func TestReleasedCommandsAndFlagsRemain(t *testing.T) {
	root := cli.RootCommand()
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	root.InitDefaultVersionFlag()
	checkPromises(t, "commands.txt", commandLines(root))
}

func commandLines(command *cobra.Command) []string {
	command.InitDefaultHelpFlag()
	lines := []string{command.CommandPath()}
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		name := command.CommandPath() + " --" + flag.Name
		lines = append(lines, fmt.Sprintf("%s defaults to %q", name, flag.DefValue))
		// The type of a flag with choices lists them. Each has a line, so that more can be added.
		for value := range strings.SplitSeq(flag.Value.Type(), "|") {
			lines = append(lines, name+" takes "+value)
		}
		if flag.Shorthand != "" {
			lines = append(lines, name+" is also -"+flag.Shorthand)
		}
		if flag.NoOptDefVal != "" {
			lines = append(lines, name+" alone means "+flag.NoOptDefVal)
		}
	})
	for _, child := range command.Commands() {
		lines = append(lines, commandLines(child)...)
	}
	return lines
}

func TestReleasedJSONNamesRemain(t *testing.T) {
	report := jsonLines("report", reflect.TypeFor[analyzer.Report]())
	processes := jsonLines("ps", reflect.TypeFor[ps.Listing]())
	checkPromises(t, "json.txt", slices.Concat(report, processes))
}

// jsonLines gives the path and the type of each value in a Go type's JSON form.
func jsonLines(path string, typ reflect.Type) []string {
	switch typ.Kind() {
	case reflect.Pointer:
		return jsonLines(path+"?", typ.Elem())
	case reflect.Slice:
		return jsonLines(path+"[]", typ.Elem())
	case reflect.Map:
		return jsonLines(path+".*", typ.Elem())
	case reflect.Struct:
		return fieldLines(path, typ)
	default:
		return []string{path + " " + typ.Kind().String()}
	}
}

func fieldLines(path string, typ reflect.Type) []string {
	var lines []string
	for field := range typ.Fields() {
		// The tag keeps its options, as omitempty would take a name out of some reports.
		tag := field.Tag.Get("json")
		switch {
		case field.Anonymous && tag == "":
			lines = append(lines, jsonLines(path, field.Type)...)
		case field.IsExported() && tag != "-":
			lines = append(lines, jsonLines(path+"."+cmp.Or(tag, field.Name), field.Type)...)
		}
	}
	return lines
}

func TestReleasedProfileNamesRemain(t *testing.T) {
	args := append([]string{"pprof", "-o", "-"}, traceNames(t)...)
	merged := parseProfile(t, mrtrace(t, args...))
	// A profile that has a leak opens at that.
	beforeLeak := parseProfile(t, mrtrace(t, "pprof", "-o", "-", "--to", "20s", "openmpi-leak.mrt"))
	lines := []string{"default sample type " + beforeLeak.DefaultSampleType}
	for i, sampleType := range merged.SampleType {
		lines = append(lines, fmt.Sprintf("sample type %d is %s in %s", i, sampleType.Type, sampleType.Unit))
	}
	for _, sample := range merged.Sample {
		for label := range sample.Label {
			lines = append(lines, "string label "+label)
		}
		for _, kind := range sample.Label["kind"] {
			lines = append(lines, "kind "+kind)
		}
	}
	checkPromises(t, "pprof.txt", lines)
}
