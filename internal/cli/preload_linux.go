package cli

import (
	"fmt"

	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/preload"
)

// library is the one that run preloads into a job. The zero value loads nothing.
type library struct {
	job  *launch.Job  // nil unless the library is wanted
	user *launch.User // the job's, if that is not mrtrace's
	// obstacle is a reason not to load it, which was known before trying.
	obstacle error

	folder   *preload.Folder
	isLoaded bool // the job's first program will have it
}

// sources returns the library's source, or none. If the job will run without the library, it says why.
// With wraps, the library stands in for probes.
func (l *library) sources(wraps bool) []record.Source {
	if l.job == nil {
		return nil
	}
	source, err := l.listen(wraps)
	if err != nil {
		l.explain(err)
		return nil
	}
	// The source stays, so that the trace says that the library was asked for.
	if err := l.job.Preload(l.folder.Library()); err != nil {
		l.explain(err)
	} else {
		l.isLoaded = true
	}
	return []record.Source{source}
}

func (l *library) listen(wraps bool) (source *preload.Source, err error) {
	if l.obstacle != nil {
		return nil, l.obstacle
	}
	l.folder, err = preload.Install(l.user)
	if err != nil {
		return nil, err
	}
	if wraps {
		if err := l.folder.AskForCalls(); err != nil {
			return nil, err
		}
	}
	return preload.Listen(l.folder.Socket(), l.user)
}

func (l *library) explain(reason error) {
	if isFirstTracer() {
		warn(fmt.Sprintf("the job runs without the preloaded library: %v", reason))
	}
}

// remove deletes the library's folder, once the job has ended or will not be started.
func (l *library) remove() {
	if l.folder == nil {
		return
	}
	if err := l.folder.Remove(); err != nil {
		warn(fmt.Sprintf("can't remove the preloaded library: %v", err))
	}
	l.folder = nil
}
