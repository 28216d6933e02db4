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
		own, site   int
		want        string
	}{
		{
			name:  "the library's inside and what calls main are left out",
			stack: "verbs:reg ucx:a ucx:b mpi:c mpi:MPI_Send step main c:start", own: 5, site: 5,
			want: "main | step <- your code | MPI_Send | ... 3 frames in libmpi, libucx | reg",
		},
		{
			name:  "one frame is not folded",
			stack: "verbs:reg mpi:a mpi:MPI_Send main", own: 3, site: 3,
			want: "main <- your code | MPI_Send | a | reg",
		},
		{
			name:  "a site in a library is shown",
			stack: "c:malloc mpi:grow mpi:a mpi:b mpi:MPI_Send main", own: 5, site: 1,
			want: "main <- your code | MPI_Send | ... 2 frames in libmpi | grow <- grows here | malloc",
		},
		{
			name:  "four callers are enough",
			stack: "c:malloc f a b c d e main", own: 1, site: 1,
			want: "d | c | b | a | f <- your code | malloc",
		},
		{
			name:  "with no code of the user's, it goes up to MPI",
			stack: "c:malloc x:a x:b x:c x:d x:e x:f mpi:PMPI_Init y:g", own: noFrame, site: noFrame,
			want: "PMPI_Init | ... 2 frames in libx | d | c | b | a | malloc",
		},
	} {
		var rows []string
		for _, row := range foldStack(stackOf(c.stack), c.own, c.site) {
			rows = append(rows, strings.TrimSpace(row.Name+" "+row.Mark))
		}
		wantSame(t, c.name, strings.Join(rows, " | "), c.want)
	}
}

func TestCallersThatLookAlikeShareALine(t *testing.T) {
	caller := func(share float64, stack string) analyzer.Caller {
		return analyzer.Caller{Share: share, Stack: stackOf(stack), SiteFrame: 1, OwnFrame: 3}
	}
	f := &analyzer.Finding{Callers: []analyzer.Caller{
		caller(0.4, "c:malloc mpi:grow mpi:MPI_Send send main"),
		caller(0.3, "c:malloc mpi:grow mpi:MPI_Recv receive main"),
		caller(0.3, "c:malloc mpi:grow mpi:MPI_Recv receive setup"),
	}}
	wantSame(t, "shares", callerShares(f), []string{" 60%  MPI_Recv <- receive:3", " 40%  MPI_Send <- send:3"})
}
