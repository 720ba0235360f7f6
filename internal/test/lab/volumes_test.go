//go:build lab

package lab

import (
	"strings"
	"testing"
	"time"

	"github.com/flotilla/flotilla/internal/simulator"
)

func TestVolumeDataPersistsAcrossDroplets(t *testing.T) {
	lab := newEnvironment(t, labDataDirectory+"/data", time.Second)
	const (
		upCommand = "flotilla up --yes --wait --timeout 3m"
		printRows = "xargs </srv/data/rows; echo end"
	)
	lab.runScript(upCommand)
	lab.waitForOutput("db", "echo user-row >>/srv/data/rows", "")

	lab.runScript("flotilla replace db --yes --timeout 3m")
	lab.waitForOutput("db", printRows, "founding user-row replacing\nend")

	oldID := lab.findHost("db").ID
	output := lab.runScript("flotilla replace db --yes --timeout 3m --var 'last_command=exit 1' || true")
	if !strings.Contains(output, "was rolled back") || lab.findHost("db").ID != oldID {
		t.Fatal(output)
	}
	lab.waitForOutput("db", printRows, "founding user-row replacing replacing\nend")

	lab.waitForOutput("db", "sync", "")
	lab.api.Edit(func(account *simulator.Account) { account.RemoveDroplet(oldID) })
	lab.runScript(upCommand)
	lab.waitForOutput("db", printRows, "founding user-row replacing replacing replacing\nend")
	if detachedVolumes := lab.api.Account().DetachedWhileRunning; detachedVolumes != nil {
		t.Errorf("volumes were detached from a running droplet: %s", detachedVolumes)
	}
}

func TestMissingVolumeFailsBootBeforeUserScripts(t *testing.T) {
	lab := newEnvironment(t, labDataDirectory+"/data", time.Second)
	lab.isDiskAttachmentPaused.Store(true)
	output := lab.runScript("flotilla up --yes --wait --timeout 3m --var wait=3s || true")
	if !strings.Contains(output, "its boot failed: no volume is attached for /srv/data") {
		t.Fatal(output)
	}
	lab.waitForOutput("db", "test ! -e /root/ran; touch /srv/data/file || echo immutable", "immutable")
}

func TestReplaceRejectsFirstVolumeUntilDataIsCopied(t *testing.T) {
	lab := newEnvironment(t, labDataDirectory+"/first-volume", time.Second)
	const replaceCommand = "flotilla replace db --yes --timeout 3m"
	lab.runScript("flotilla up --yes --timeout 3m -f before.hcl")
	lab.runScript(replaceCommand + " --dry-run") // the mount path is empty

	lab.waitForOutput("db", "echo row >/srv/data/.rows", "")
	lab.runScript("flotilla up --yes --timeout 3m")
	output := lab.runScript(replaceCommand + " || true")
	if !strings.Contains(output, `"/srv/data" has data that is not on its volume`) {
		t.Fatal(output)
	}

	lab.waitForOutput("db", "device=$(ls /dev/disk/by-id/scsi-0DO_Volume_*); mount $device /mnt; "+
		"cp -a /srv/data/. /mnt; umount /mnt; mount $device /srv/data; echo mounted", "mounted")
	lab.runScript(replaceCommand)
	lab.waitForOutput("db", "cat /srv/data/.rows", "row")
}
