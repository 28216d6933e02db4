package report

import (
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
)

// stackOf takes functions, innermost first. Those of a library are written as library:function.
func stackOf(functions string) []analyzer.Frame {
	var stack []analyzer.Frame
	for function := range strings.FieldsSeq(functions) {
		frame := analyzer.Frame{Function: function, File: "app.c", Line: len(stack)}
		if library, name, isInLibrary := strings.Cut(function, ":"); isInLibrary {
			frame = analyzer.Frame{Function: name, Library: library, Module: "lib" + library + ".so.1"}
		}
		stack = append(stack, frame)
	}
	return stack
}

func TestFoldStack(t *testing.T) {
	for _, c := range []struct {
		name, stack string
		key         keyFrames
		inside      int
		want        string
	}{
		{
			name:  "the library's inside and what calls main are left out",
			stack: "verbs:reg ucx:a ucx:b mpi:c mpi:MPI_Send step main c:start", key: keyFrames{5, 4, 5},
			want: "main | > step | MPI_Send | ... 3 frames in libmpi, libucx | reg",
		},
		{
			name:  "one frame is not folded",
			stack: "verbs:reg mpi:a mpi:MPI_Send main", key: keyFrames{3, 2, 3},
			want: "> main | MPI_Send | a | reg",
		},
		{
			name:  "the function that allocates is shown",
			stack: "c:malloc mpi:grow mpi:a mpi:b mpi:MPI_Send main", key: keyFrames{5, 4, 1},
			want: "> main | MPI_Send | ... 2 frames in libmpi | grow | malloc",
		},
		{
			name:  "and its callers, for a bug report",
			stack: "c:malloc mpi:grow mpi:a mpi:b mpi:MPI_Send main", key: keyFrames{5, 4, 1}, inside: 8,
			want: "> main | MPI_Send | b | a | grow | malloc",
		},
		{
			name:  "three of the user's callers are enough",
			stack: "c:malloc f a x:y x:z b c d main", key: keyFrames{1, noFrame, 1},
			want: "c | b | ... 2 frames in libx | a | > f | malloc",
		},
		{
			name:  "with no code of the user's, the nearest callers are shown",
			stack: "c:malloc x:a x:b x:c x:d x:e", key: keyFrames{1, noFrame, 1},
			want: "d | c | b | > a | malloc",
		},
	} {
		var names []string
		rows, _ := foldStack(stackOf(c.stack), c.key, folding{callers: 3, inside: c.inside})
		for _, row := range rows {
			if row.IsSite {
				row.Name = "> " + row.Name
			}
			names = append(names, row.Name)
		}
		wantSame(t, c.name, strings.Join(names, " | "), c.want)
	}
}

func TestCallersThatLookAlikeShareALine(t *testing.T) {
	caller := func(share float64, stack string) analyzer.Caller {
		return analyzer.Caller{Share: share, Stack: stackOf(stack), SiteFrame: 3, OwnFrame: 3, CallFrame: 2}
	}
	f := &analyzer.Finding{Callers: []analyzer.Caller{
		caller(0.4, "c:malloc mpi:grow mpi:MPI_Send send main"),
		caller(0.3, "c:malloc mpi:grow mpi:MPI_Recv receive main"),
		caller(0.3, "c:malloc mpi:grow mpi:MPI_Recv receive setup"),
	}}
	wantSame(t, "shares", callerShares(f, 4),
		[]string{" 60%  app.c:3 in receive, by MPI_Recv", " 40%  app.c:3 in send, by MPI_Send"})
}

func TestShortNames(t *testing.T) {
	for name, want := range map[string]string{
		"<module>": "<module>", "main": "main", "operator new": "operator new", "Grid::operator<<": "Grid::operator<<",
		"void std::vector<std::pair<int, int>>::_M_realloc_insert<int>": "std::vector<>::_M_realloc_insert<>",
		"(anonymous namespace)::Pool<3>::operator->":                    "Pool<>::operator->",
		"std::__cxx11::basic_string<char>::operator new":                "std::basic_string<>::operator new",
		"unsigned int solve<double>":                                    "solve<>",
		"run()::{lambda(int, long)#1}::operator()":                      "run()::{lambda(int, long)#1}::operator()",
	} {
		wantSame(t, name, shortName(name), want)
	}
}
