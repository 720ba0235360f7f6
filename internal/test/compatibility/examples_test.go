package compatibility_test

import (
	"embed"
	"testing"

	"github.com/flotilla/flotilla/examples"
)

func TestExamplesFunctionsAndVariables(*testing.T) {
	assertType[embed.FS](&examples.Files)
	assertAssignable[func() []string](examples.Names)
}
