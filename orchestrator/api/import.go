package api

// A DropletImport makes an existing droplet a node's.
type DropletImport struct {
	Node string `json:"node"`
	// Droplet is a name or an ID.
	Droplet string `json:"droplet"`
}

// A VolumeImport makes a volume of an imported droplet its node's volume for Block.
type VolumeImport struct {
	Block string `json:"block"`
	// Volume is a name or an ID.
	Volume string `json:"volume"`
}
