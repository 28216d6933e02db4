package trace

import (
	"slices"
	"testing"
)

func TestEveryRowIsComplete(t *testing.T) {
	for kind := Kind(1); kind < kindLimit; kind++ {
		row := kind.Info()
		whole := row.PartOf.Info()
		for _, rule := range []struct {
			holds bool
			what  string
		}{
			{row.Name != "", "a Name"},
			{row.Title != "", "a Title"},
			{row.Noun != "", "a Noun"},
			{row.Advice != "", "Advice"},
			{row.API != 0, "an API; APIOther is for any library that has none of its own"},
			{!kind.IsHost() || row.Name == KindHost.String(), "APIOther, as APIHost would make it the resident size"},
			{len(row.Limits) > 0 || row.Unit == InObjects, "a Limit, such as hostLimits"},
			{row.PartOf == 0 || row.Name == whole.Name, "the Name of the kind that it is PartOf"},
			{whole.PartOf == 0, "to be PartOf a kind that reports have"},
			{row.Unit == InBytes || row.Overlaps == OwnMemory, "bytes, to overlap another kind's"},
			{row.Overlaps != BorrowedPeer || kind.Has(SharedByHandle), "SharedByHandle, to map a peer's memory"},
			{!kind.Has(MappedSeparately) || kind.Has(SharedByHandle), "SharedByHandle, to outlive its handle"},
			{!kind.Has(PinsHostMemory) || kind.Has(Registers), "Registers, to pin host memory"},
		} {
			if !rule.holds {
				t.Errorf("the row of kind %d (%s) needs %s", kind, kind, rule.what)
			}
		}
	}
}

// These are keys in JSON and labels in pprof, so they stay as they were released.
func TestTheNamesOfKinds(t *testing.T) {
	released := []string{
		"mr", "cuda_pinned", "cuda_device", "cuda_managed", "cuda_vmm", "cuda_ipc", "dmabuf", "gdr", "host",
	}
	var names []string
	for _, kind := range Kinds() {
		if slices.Contains(names, kind.String()) {
			t.Errorf("two kinds are named %s", kind)
		}
		names = append(names, kind.String())
	}
	if len(names) < len(released) || !slices.Equal(names[:len(released)], released) {
		t.Errorf("got %q, want it to start with %q", names, released)
	}
}

func TestAKindOfALaterReleaseHasANameAndNoTraits(t *testing.T) {
	const later Kind = 200
	if later.String() != "kind_200" || later.Noun() == "" || later.Info().Traits != 0 {
		t.Errorf("%s has the row %+v", later, later.Info())
	}
}
