//go:build lab

package lab

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	repositoryRoot = "../../.."
	// labDataDirectory contains the lab's cluster files and scripts.
	labDataDirectory = repositoryRoot + "/testdata/lab"
	commandTimeout   = 10 * time.Minute
)

// TestMain builds flotilla, and re-executes the test binary once for each test, as PID 1 of new namespaces. That
// process is the test's router. The namespaces have no external link, and all hosts terminate when PID 1 exits.
func TestMain(m *testing.M) {
	flag.Parse()
	if flag.Lookup("test.list").Value.String() != "" {
		m.Run()
		return
	}
	if os.Getpid() == 1 {
		if _, err := runCommand(nil, "", "sh", labDataDirectory+"/router.sh"); err != nil {
			log.Fatal(err)
		}
		m.Run()
		return
	}
	if os.Getenv("FLOTILLA_LAB_ROOT") == "" || os.Geteuid() != 0 {
		log.Fatal("the lab must run as root, with FLOTILLA_LAB_ROOT set to a directory built by make-root.sh")
	}
	if err := runTestsInNamespaces(); err != nil {
		log.Fatal(err)
	}
}

func runTestsInNamespaces() error {
	binDirectory, err := os.MkdirTemp("", "flotilla-lab")
	if err != nil {
		return err
	}
	defer os.RemoveAll(binDirectory)
	const buildScript = `go build -o "$0" ` + repositoryRoot + `/cmd/flotilla && go test -c -o "$0" ../conformance`
	if _, err := runCommand(nil, "", "sh", "-c", buildScript, binDirectory); err != nil {
		return err
	}
	testPattern := cmp.Or(flag.Lookup("test.run").Value.String(), ".")
	testNames, err := runCommand(nil, "", os.Args[0], "-test.list", testPattern)
	if err != nil {
		return err
	}
	var tests errgroup.Group
	tests.SetLimit(runtime.NumCPU())
	for testName := range strings.FieldsSeq(testNames) {
		tests.Go(func() error { return runTestInNamespaces(testName, binDirectory) })
	}
	return tests.Wait()
}

func runTestInNamespaces(testName, binDirectory string) error {
	command := exec.CommandContext(context.Background(), "unshare", slices.Concat(
		[]string{"--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"},
		os.Args, []string{"-test.run", "^" + testName + "$"})...)
	command.Env = []string{
		"PATH=" + binDirectory + ":" + os.Getenv("PATH"), "FLOTILLA_LAB_ROOT=" + os.Getenv("FLOTILLA_LAB_ROOT"),
	}
	output, err := command.CombinedOutput()
	fmt.Print(string(output))
	return err
}

// runCommand runs args in directory, with extraEnv added to the environment, and returns the trimmed combined output.
func runCommand(extraEnv []string, directory string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, args[0], args[1:]...)
	command.Dir = directory
	command.Env = append(os.Environ(), extraEnv...)
	output, err := command.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", strings.Join(args, " "), err, output)
	}
	return strings.TrimSpace(string(output)), err
}
