package report

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

// flameGraph has the stacks of all processes as one tree, from the kinds down to the allocations.
type flameGraph struct {
	Title string
	Root  *flameNode
}

type flameNode struct {
	Name, Place string
	IsOwn       bool
	Bytes       int64
	Percent     float64 // of its parent
	Children    []*flameNode

	byKey map[[2]string]*flameNode
}

// Size is the node's in words.
func (n *flameNode) Size() string { return units.Bytes(n.Bytes) }

// These bound a page's size, and the depth of its elements.
const (
	flameResolution = 500 // what is a smaller part of the whole is left out
	maxFlameDepth   = 60
)

// flameGraphs has one of what has leaked, if anything has, and one of what was in use.
func flameGraphs(r *analyzer.Report) (graphs []flameGraph) {
	leaked := &flameNode{Name: "all"}
	inUse := &flameNode{Name: "all"}
	for _, site := range r.Sites {
		if site.Leaked.Bytes <= 0 && site.InUse.Bytes <= 0 {
			continue
		}
		path := flamePath(site)
		inUse.add(path, site.InUse.Bytes)
		if site.Unconfirmed { // the leak is real, but is not charged to its stack
			path = []flameNode{path[0], {Name: "[unconfirmed]"}}
		}
		leaked.add(path, site.Leaked.Bytes)
	}
	for _, graph := range []flameGraph{{"What has leaked", leaked}, {"What was in use at each process's peak", inUse}} {
		if graph.Root.Bytes > 0 {
			graph.Root.finish(graph.Root.Bytes, graph.Root.Bytes/flameResolution)
			graphs = append(graphs, graph)
		}
	}
	return graphs
}

// flamePath is a site's stack, outermost first. Of a run of frames in one library it keeps the two ends.
func flamePath(site analyzer.Site) []flameNode {
	path := []flameNode{{Name: kindNamed(site.Kind).Title}}
	frames := site.Stack
	if site.Kind == analyzer.KindHost && site.AllocationFrame > 0 && site.AllocationFrame < len(frames) {
		frames = frames[site.AllocationFrame:]
	}
	for i, f := range slices.Backward(frames) {
		isAmidLibrary := f.Library != "" && i > 0 && i < len(frames)-1 &&
			frames[i-1].Library == f.Library && frames[i+1].Library == f.Library
		node := flameNode{Name: shortName(frameName(f)), Place: framePlace(f), IsOwn: f.Library == ""}
		if isAmidLibrary {
			node = flameNode{Name: fmt.Sprintf("[in %s]", f.Library)}
		}
		if !isAmidLibrary || path[len(path)-1].Name != node.Name {
			path = append(path, node)
		}
	}
	if excess := len(path) - maxFlameDepth; excess > 0 {
		path = slices.Replace(path, 1, 2+excess, flameNode{Name: "[outer frames]"})
	}
	return path
}

func (n *flameNode) add(path []flameNode, bytes int64) {
	if bytes <= 0 {
		return
	}
	n.Bytes += bytes
	for _, step := range path {
		key := [2]string{step.Name, step.Place}
		if n.byKey[key] == nil {
			if n.byKey == nil {
				n.byKey = map[[2]string]*flameNode{}
			}
			n.byKey[key] = &step
			n.Children = append(n.Children, &step)
		}
		n = n.byKey[key]
		n.Bytes += bytes
	}
}

// finish puts the largest children first, and drops those that are too small to see.
func (n *flameNode) finish(ofParent, least int64) {
	n.Percent = float64(int64(1e5*float64(n.Bytes)/float64(ofParent))) / 1e3 // rounded down, so that they fit
	n.Children = slices.DeleteFunc(n.Children, func(child *flameNode) bool { return child.Bytes < max(least, 1) })
	slices.SortStableFunc(n.Children, func(a, b *flameNode) int { return cmp.Compare(b.Bytes, a.Bytes) })
	for _, child := range n.Children {
		child.finish(n.Bytes, least)
	}
}
