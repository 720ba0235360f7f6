package cli

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/flotilla/flotilla/diag"
)

var errNoToken = diag.Errorf(diag.InvalidConfig, "no DigitalOcean token is configured").
	WithHint("set DIGITALOCEAN_TOKEN, or run `doctl auth init`; --simulate requires no token")

// readCredentials reads the environment, then doctl's config file.
// There is no token flag, because other users can read a process's arguments.
func (a *app) readCredentials() (token, apiURL string, err error) {
	apiURL = readEnv("DIGITALOCEAN_API_URL")
	token = cmp.Or(readEnv("DIGITALOCEAN_TOKEN"), readEnv("DIGITALOCEAN_ACCESS_TOKEN"))
	if token != "" && a.doctlContext == "" {
		return token, apiURL, nil
	}

	config, err := readDoctlConfig()
	if err != nil {
		return "", "", err
	}
	token = config.Token
	contextName := strings.ToLower(cmp.Or(a.doctlContext, readEnv("DIGITALOCEAN_CONTEXT"), config.Context, "default"))
	if contextName != "default" {
		token = config.TokensByContext[contextName]
		if token == "" {
			return "", "", diag.Errorf(diag.InvalidConfig, "doctl's config has no token for context %q", contextName).
				WithHint("see `doctl auth list`")
		}
	}
	if token == "" {
		return "", "", errNoToken
	}
	return strings.TrimSpace(token), cmp.Or(apiURL, config.APIURL), nil
}

func readEnv(name string) string { return strings.TrimSpace(os.Getenv(name)) }

type doctlConfig struct {
	Token           string            `yaml:"access-token"`
	APIURL          string            `yaml:"api-url"`
	Context         string            `yaml:"context"`
	TokensByContext map[string]string `yaml:"auth-contexts"`
}

// readDoctlConfig returns the zero config if the file does not exist.
func readDoctlConfig() (doctlConfig, error) {
	configDir, _ := os.UserConfigDir() // without a home directory there is no default config file
	path := readEnv("DIGITALOCEAN_CONFIG")
	if path == "" && configDir != "" {
		path = filepath.Join(configDir, "doctl", "config.yaml")
	}
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return doctlConfig{}, diag.Errorf(diag.InvalidConfig, "%w", err)
	}
	var config doctlConfig
	if yaml.Unmarshal(data, &config) != nil { // the parse error could contain a token
		return doctlConfig{}, diag.Errorf(diag.InvalidConfig, "%s is not a valid doctl config file", path).
			WithHint("run `doctl auth init`, or set DIGITALOCEAN_TOKEN")
	}
	return config, nil
}

// readPublicKeys returns the readable public keys in ~/.ssh, and the identity file to pass to ssh for each key.
// That is the private key file or, if it is missing, the public key file, which ssh matches against the agent.
func readPublicKeys() (keys []string, identityFiles map[string]string) {
	homeDir, err := os.UserHomeDir()
	if err != nil {
		return nil, nil
	}
	sshDir := filepath.Join(homeDir, ".ssh")
	identityFiles = map[string]string{}
	// A server limits authentication attempts, so ssh's default keys come first.
	defaultNames, _ := fs.Glob(os.DirFS(sshDir), "id_*.pub") // the patterns are valid
	allNames, _ := fs.Glob(os.DirFS(sshDir), "*.pub")
	for _, name := range slices.Concat(defaultNames, allNames) {
		path := filepath.Join(sshDir, name)
		key, err := os.ReadFile(path)
		if err != nil || identityFiles[string(key)] != "" {
			continue
		}
		privateKeyPath := strings.TrimSuffix(path, ".pub")
		if _, err := os.Stat(privateKeyPath); err == nil {
			path = privateKeyPath
		}
		keys = append(keys, string(key))
		identityFiles[string(key)] = path
	}
	return keys, identityFiles
}
