package probes

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func TestEveryRowIsValid(t *testing.T) {
	for _, problem := range problemsOfTable(Table) {
		t.Error(problem)
	}
}

var sourceNames = [FieldCount + 1]string{
	Handle: "Handle", Address: "Address", Length: "Length", Offset: "Offset", Descriptor: "Descriptor",
	Access: "Access", LKey: "LKey", RKey: "RKey", Domain: "Domain", Context: "Context", Mask: "Mask", Extra: "Extra",
	FieldCount: "Blob",
}

func problemsOfTable(table []Probe) []string {
	var problems []string
	for i, row := range table {
		found := problemsOfRow(&row)
		if slices.ContainsFunc(table[:i], func(earlier Probe) bool { return earlier.Symbol == row.Symbol }) {
			found = append(found, "an earlier row has the same Symbol")
		}
		releasesIt := func(other Probe) bool {
			return other.Releases() && slices.Contains(other.Kinds(), row.Kind)
		}
		needsRelease := row.Op == trace.OpAcquire && !row.Kind.Has(trace.HeldByDescriptors)
		if needsRelease && !slices.ContainsFunc(table, releasesIt) {
			found = append(found, "no row releases its Kind, so every object would look leaked")
		}
		for _, problem := range found {
			problems = append(problems, fmt.Sprintf("%s in %s: %s", row.Symbol, row.Library, problem))
		}
	}
	return problems
}

func problemsOfRow(p *Probe) []string {
	var problems []string
	require := func(holds bool, otherwise string) {
		if !holds {
			problems = append(problems, otherwise)
		}
	}
	has := func(field Field) bool { return p.Fields[field].Set }

	require(p.Symbol != "", "it has no Symbol")
	require(p.Op != 0, "it has no Op")
	require(p.Op != trace.OpAdopt && p.Op != trace.OpVanish, "its Op is not that of a call")
	require(p.Result != 0, "it has no Result; say how it reports failure: Pointer, Status or Void")
	for _, kind := range p.Kinds() {
		require(kind.Info().Name != "", "its Kind is not set, or has no row in internal/trace/kind.go")
	}
	require(p.Sampled == (p.Kind == trace.KindHeap), "the rows of KindHeap, and no others, must be Sampled")

	switch p.Op {
	case trace.OpAcquire:
		require(has(Handle), "it has no Handle, by which its release would find the object")
		needsLength := p.Kind.Info().Unit == trace.InBytes && p.Flags&trace.FlagImported == 0
		require(has(Length) || !needsLength, "it has no Length, and its Kind is measured in bytes")
		require(has(Address) || !p.Kind.Has(trace.FreedByAddress), "it has no Address, and its Kind is freed by that")
		require(p.FollowsDescriptor || !p.Kind.Has(trace.HeldByDescriptors), "its Kind needs FollowsDescriptor")
	case trace.OpRelease:
		require(has(Handle), "it has no Handle, which says what it releases")
	}
	require(has(Descriptor) || !p.FollowsDescriptor, "it has FollowsDescriptor, but no Descriptor")
	needsRefine := has(Mask) || has(Extra) || p.Blob.Set
	require(p.Refine != nil || !needsRefine, "it reads Mask, Extra or Blob, which only a Refine can use")
	require(!p.Blob.Set || len(p.Blob.Loads) > 0, "its Blob is not in memory; end it with at()")

	for i, source := range p.Sources() {
		if problem := problemOfSource(p, source); problem != "" {
			problems = append(problems, "its "+sourceNames[i]+" "+problem)
		}
	}
	return problems
}

func problemOfSource(p *Probe, s Source) string {
	const mostLoads = 3 // MAX_HOPS in bpf/records.h
	switch {
	case !s.Set:
		return ""
	case s.Argument >= entry.ArgumentRegisters || s.Argument < ResultValue:
		return "is not in a register; arguments count from 0 to 5"
	case s.IsStruct && len(s.Loads) == 0:
		return "is the address of a struct; add at(OFFSET)"
	case s.Argument == ResultValue && p.Result == Void:
		return "is the result of a function that has none"
	case s.Argument == ResultValue && p.Result == Status:
		return "is the result, which is 0 whenever a Status function succeeds"
	case len(s.Loads) > mostLoads:
		return fmt.Sprintf("takes more than %d loads", mostLoads)
	case p.Op == trace.OpRelease && s.AtReturn && len(s.Loads) > 0:
		return "is loaded after the call, which may have freed it"
	}
	return ""
}

// exampleLibrary is that of the package's comment. Its name leaves room for whoever pastes the example.
var exampleLibrary = library{
	name: "libpool",
	rows: []Probe{
		{
			Symbol: "pool_alloc", Op: trace.OpAcquire, Kind: trace.KindCUDAPinned, Result: Status,
			Fields: Fields{Handle: out(2), Address: out(2), Length: arg(1)},
		},
		{
			Symbol: "pool_free", Op: trace.OpRelease, Kind: trace.KindCUDAPinned, Result: Void,
			Fields: Fields{Handle: arg(1)},
		},
	},
}

func TestAWrongRowIsNamedWithItsMistake(t *testing.T) {
	if problems := problemsOfTable(tableOf(exampleLibrary)); problems != nil {
		t.Errorf("the example is wrong: %q", problems)
	}
	for want, spoil := range map[string]func(alloc, free *Probe){
		"pool_alloc in libpool: it has no Result":    func(alloc, _ *Probe) { alloc.Result = 0 },
		"pool_alloc in libpool: it has no Length":    func(alloc, _ *Probe) { alloc.Fields[Length] = Source{} },
		"pool_alloc in libpool: its Length is not":   func(alloc, _ *Probe) { alloc.Fields[Length] = arg(6) },
		"pool_alloc in libpool: its Handle is the":   func(alloc, _ *Probe) { alloc.Fields[Handle] = result },
		"pool_alloc in libpool: it reads Mask":       func(alloc, _ *Probe) { alloc.Fields[Extra] = arg(0) },
		"pool_alloc in libpool: no row releases":     func(_, free *Probe) { free.Kind = trace.KindGDR },
		"pool_alloc in libpool: an earlier row":      func(_, free *Probe) { free.Symbol = "pool_alloc" },
		"pool_free in libpool: its Handle is loaded": func(_, free *Probe) { free.Fields[Handle] = out(1) },
	} {
		table := tableOf(exampleLibrary)
		spoil(&table[0], &table[1])
		if problems := problemsOfTable(table); len(problems) != 1 || !strings.HasPrefix(problems[0], want) {
			t.Errorf("got %q; want %q", problems, want)
		}
	}
}
