package cli

import (
	"bytes"
	"fmt"
	"os"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator"
)

// checkOutPath rejects a value of --out that would overwrite anything but a saved plan.
func checkOutPath(path string) error {
	if path == "-" {
		return diag.Errorf(diag.InvalidUsage, "--out requires a file, since standard output has the plan's text")
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil //nolint:nilerr // there is nothing to overwrite, and saving reports any other failure
	}
	content, err := os.ReadFile(path)
	if err == nil && !bytes.Contains(content, []byte(`"format_version"`)) {
		return diag.Errorf(diag.InvalidUsage, "%s exists and is not a saved plan", path).
			WithHint("give --out another file name")
	}
	return err
}

func (a *app) savePlan(plan *orchestrator.Plan, path string) error {
	var content bytes.Buffer
	if err := plan.Save(&content); err != nil {
		return err
	}
	if err := os.WriteFile(path, content.Bytes(), 0o666); err != nil {
		return diag.Errorf(diag.InvalidUsage, "cannot save the plan: %w", err)
	}
	a.stderr.PrintNotes(fmt.Sprintf("the plan is saved, and nothing was changed; `flotilla apply %s` applies it",
		quoteShellWord(path)))
	return nil
}

func loadPlan(path string) (*orchestrator.SavedPlan, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, diag.Errorf(diag.InvalidPlanFile, "cannot read the plan: %w", err).
			WithHint("save one with `flotilla plan --out FILE`")
	}
	defer file.Close()
	saved, err := orchestrator.LoadPlan(file)
	if err != nil {
		return nil, diag.Wrap(fmt.Errorf("%s: %w", path, err)).WithPosition(diag.Position{File: path})
	}
	return saved, nil
}
