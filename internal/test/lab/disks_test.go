//go:build lab

package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/flotilla/flotilla/internal/simulator"
)

// A disk is the image file that backs a simulated volume. Containers access the file through a loop device.
type disk struct {
	imagePath  string
	loopDevice string
	sizeGiB    int
}

// bytesPerGiB is the size of an image file for each GiB of its volume. It is scaled down to keep the files small.
const bytesPerGiB = 400 << 20

func (e *environment) ensureDisk(volume *simulator.Volume) (*disk, error) {
	if d := e.disks[volume.ID]; d != nil {
		return d, nil
	}
	d := &disk{imagePath: filepath.Join(e.stateDirectory, volume.ID), sizeGiB: volume.Size}
	e.disks[volume.ID] = d
	script := fmt.Sprintf("truncate -s %d %[2]s; mkfs.%[3]s -q %[2]s",
		volume.Size*bytesPerGiB, d.imagePath, volume.Filesystem)
	if volume.SnapshotID != "" {
		script = fmt.Sprintf("cp --sparse=always %s %s", e.snapshotPaths[volume.SnapshotID], d.imagePath)
	}
	var err error
	d.loopDevice, err = runCommand(nil, "", "sh", "-ec", script+"; losetup --find --show "+d.imagePath)
	return d, err
}

// reconcileSnapshots copies the image of each new snapshot's volume, which must be attached to a container. That is
// frozen meanwhile, and its services are not stopped, so the copy is crash-consistent.
func (e *environment) reconcileSnapshots(account *simulator.Account) error {
	for _, snapshot := range account.Snapshots {
		if e.snapshotPaths[snapshot.ID] != "" {
			continue
		}
		path := filepath.Join(e.stateDirectory, snapshot.ID)
		cgroupPath := e.hosts[account.Volume(snapshot.VolumeID).DropletID].cgroupPath
		_, err := runCommand(nil, cgroupPath, "sh", "-ec", fmt.Sprintf(`trap 'echo 0 >cgroup.freeze' EXIT
			echo 1 >cgroup.freeze; until grep -q 'frozen 1' cgroup.events; do sleep 0.05; done
			sync; cp --sparse=always %s %s`, e.disks[snapshot.VolumeID].imagePath, path))
		if err != nil {
			return err
		}
		e.snapshotPaths[snapshot.ID] = path
	}
	return nil
}

// reconcileDisks attaches exactly the given volumes to h, with DigitalOcean's device names and their current sizes.
func (e *environment) reconcileDisks(h *host, volumes []*simulator.Volume) (err error) {
	devicePrefix := filepath.Join(h.directory, "by-id", "scsi-0DO_Volume_")
	for name := range h.attachedVolumes {
		if !slices.ContainsFunc(volumes, func(volume *simulator.Volume) bool { return volume.Name == name }) {
			delete(h.attachedVolumes, name)
			err = errors.Join(err, os.RemoveAll(devicePrefix+name))
		}
	}
	for _, volume := range volumes {
		d, diskErr := e.ensureDisk(volume)
		isStoppedVM := h.isVirtual && h.process == nil
		if diskErr != nil || e.isDiskAttachmentPaused.Load() || isStoppedVM {
			return errors.Join(err, diskErr)
		}
		sizeBytes := volume.Size * bytesPerGiB
		var containerScript, monitorCommands string
		switch {
		case !h.attachedVolumes[volume.Name]:
			containerScript = fmt.Sprintf("mkdir -p %s; cp -a %s %s",
				filepath.Dir(devicePrefix), d.loopDevice, devicePrefix+volume.Name)
			monitorCommands = fmt.Sprintf("drive_add 0 if=none,id=v,format=raw,file=%s\n"+
				"device_add scsi-hd,drive=v,vendor=DO,product=Volume,device_id=%s\n", d.imagePath, volume.Name)
		case d.sizeGiB != volume.Size:
			containerScript = fmt.Sprintf("truncate -s %d %s; losetup --set-capacity %s",
				sizeBytes, d.imagePath, d.loopDevice)
			monitorCommands = fmt.Sprintf("block_resize v %dB\n", sizeBytes)
		default:
			continue
		}
		h.attachedVolumes[volume.Name] = true
		d.sizeGiB = volume.Size
		if h.isVirtual {
			err = errors.Join(err, h.sendMonitorCommands(monitorCommands))
		} else {
			_, scriptErr := runCommand(nil, "", "sh", "-ec", containerScript)
			err = errors.Join(err, scriptErr)
		}
	}
	return err
}

// sendMonitorCommands writes commands to the host's QEMU monitor.
func (h *host) sendMonitorCommands(commands string) error {
	monitor, err := new(net.Dialer).DialContext(context.Background(), "unix", filepath.Join(h.directory, "monitor"))
	if err != nil {
		return err
	}
	defer monitor.Close()
	_, err = io.WriteString(monitor, commands)
	time.Sleep(time.Second) // QEMU discards unread input when the connection closes
	return err
}

// releaseDisks detaches the loop devices, which are not namespaced, and clears the mount points' immutable attribute.
func (e *environment) releaseDisks() (err error) {
	for _, d := range e.disks {
		_, detachErr := runCommand(nil, "", "losetup", "--detach", d.loopDevice)
		err = errors.Join(err, detachErr)
	}
	if len(e.disks) > 0 {
		// If chattr fails, the removal of stateDirectory reports an error.
		_, _ = runCommand(nil, "", "find", e.stateDirectory, "-type", "d", "-exec", "chattr", "-i", "{}", "+")
	}
	return err
}
