package e2e

import (
	"path/filepath"
	"testing"

	"github.com/mrtrace/mrtrace/test/testenv"
)

// It does not run beside other tests, as it has many jobs of its own.
func TestFieldSuite(t *testing.T) {
	testenv.Conda(t, "openmpi5")
	field := filepath.Join(t.TempDir(), "field")
	testenv.Output(t, "go", "build", "-C", testenv.Root(), "-buildvcs=false", "-o", field, "./lab/field")
	suite := command(t, field, "-quick", "-mrtrace", fixture("mrtrace")).withRealVerbs()
	suite.Dir = testenv.Root()
	t.Log(suite.run(0))
}
