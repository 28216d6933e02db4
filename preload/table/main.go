// Command table writes the table of probes as C, for the preloaded library. preload/build runs it.
package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/mrtrace/mrtrace/internal/record/probes"
)

var results = map[probes.Result]string{
	probes.Pointer: "RESULT_POINTER", probes.Status: "RESULT_STATUS", probes.Void: "RESULT_VOID",
}

func main() {
	var rows []int
	for row := range probes.Table {
		if !probes.Table[row].Sampled { // the library has its own wrappers of the allocator
			rows = append(rows, row)
		}
	}
	slices.SortFunc(rows, func(a, b int) int { return cmp.Compare(probes.Table[a].Symbol, probes.Table[b].Symbol) })

	fmt.Println(`#include "functions.h"`)
	fmt.Printf("_Static_assert(FIELD_COUNT == %d, \"shared.h has another number of fields\");\n", probes.FieldCount)
	fmt.Printf("const int function_count = %d;\n", len(rows))
	fmt.Println("const struct function functions[] = {")
	for _, row := range rows {
		fmt.Printf("{ %s },\n", strings.Join(membersOf(row), ", "))
	}
	fmt.Println("};")
}

// membersOf gives a row as a struct function.
func membersOf(row int) []string {
	probe := &probes.Table[row]
	members := []string{
		".name = " + strconv.Quote(probe.Symbol),
		fmt.Sprint(".number = ", row),
		fmt.Sprint(".family = ", probe.Family()),
		".result = " + results[probe.Result],
		fmt.Sprint(".wants_stack = ", probe.WantsStack()),
		fmt.Sprint(".is_opaque = ", probe.Opaque),
		fmt.Sprint(".is_polled = ", probe.IsPolled),
	}
	if probe.Version != "" {
		members = append(members, ".version = "+strconv.Quote(probe.Version))
	}
	if probe.FollowsDescriptor {
		members = append(members, fmt.Sprint(".descriptor = ", int(probes.Descriptor)+1))
	}
	var sources []string
	for field, source := range probe.Sources() {
		if source.Set {
			sources = append(sources, sourceOf(field, source))
		}
	}
	return append(members, ".sources = { "+strings.Join(sources, ", ")+" }")
}

// sourceOf gives a struct source.
func sourceOf(field int, source probes.Source) string {
	base := "BASE_ARGUMENT"
	if source.Argument == probes.ResultValue {
		base = "BASE_RESULT"
	} else if source.IsStruct {
		base = "BASE_STRUCT"
	}
	var offsets strings.Builder
	for _, offset := range source.Loads {
		fmt.Fprint(&offsets, offset, ",")
	}
	return fmt.Sprintf("{ %d, %s, %d, %d, %t, %t, { %s } }",
		field, base, max(source.Argument, 0), len(source.Loads), source.Narrow, source.AtReturn, &offsets)
}
