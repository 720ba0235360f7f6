package orchestrator

import (
	"flag"
	"log"
	"testing"
)

// TestMain sets the default seed of the property test. The flag -rapid.seed overrides it.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// skipIfShort skips a test that repeats a scenario for each fault or write, or has a large cluster.
// The race detector runs with -short, and gets a sample of those cases from the property test.
func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("too slow for -short")
	}
}
