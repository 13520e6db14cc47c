package s3

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"gopkg.in/ini.v1"
)

// profile is the chosen section of the shared AWS files.
type profile struct {
	name   string
	values map[string]string
}

func readProfile() (profile, error) {
	named := os.Getenv("AWS_PROFILE")
	p, found := profile{cmp.Or(named, "default"), map[string]string{}}, false
	home, _ := os.UserHomeDir() // with no home there are no such files
	for _, file := range [][2]string{{"AWS_CONFIG_FILE", "config"}, {"AWS_SHARED_CREDENTIALS_FILE", "credentials"}} {
		path := cmp.Or(os.Getenv(file[0]), filepath.Join("/", home, ".aws", file[1]))
		text, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return p, fmt.Errorf("cannot read the AWS %s file: %w", file[1], err)
		}
		sections, err := ini.LoadSources(ini.LoadOptions{AllowNestedValues: true}, text)
		if err != nil {
			// The parser's message quotes the line, which may be a key.
			return p, fmt.Errorf("%s has a line that is neither [section] nor name = value", path)
		}
		for _, name := range []string{p.name, "profile " + p.name} {
			if section, err := sections.GetSection(name); err == nil {
				maps.Copy(p.values, section.KeysHash())
				found = true
			}
		}
	}
	if named != "" && !found {
		return p, fmt.Errorf("AWS_PROFILE names %q, which is in neither the AWS config file nor the credentials file", named)
	}
	return p, nil
}

// keyPlace is somewhere that credentials come from.
type keyPlace struct {
	name string
	credentials.Provider
	// problem, if set, is why the place cannot be used although it is set up.
	problem string
	// guess says that nothing has asked for this place, so its failure is no error.
	guess bool
}

// findKeys follows the order of Amazon's own tools. A place that is set up is the only one tried:
// going on to the next would read the data as someone else.
func findKeys(p profile, region string, transport http.RoundTripper) *keyPlace {
	set := func(name string) bool { return os.Getenv(name) != "" }
	inProfile := fmt.Sprintf("the AWS profile %q", p.name)
	role := &credentials.IAM{Region: region, Client: &http.Client{Transport: transport}}
	// These addresses are on the machine's own link, and never behind a proxy.
	nearby := &http.Client{Transport: &http.Transport{}, Timeout: 2 * time.Second}
	switch {
	case set("AWS_ACCESS_KEY_ID") != set("AWS_SECRET_ACCESS_KEY"):
		return &keyPlace{name: "the environment", problem: "only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set"}
	case set("AWS_ACCESS_KEY_ID"):
		return &keyPlace{name: "the environment", Provider: &credentials.EnvAWS{}}
	case p.values["role_arn"] != "":
		return &keyPlace{name: inProfile, problem: "role_arn is not supported; export its keys with `aws configure export-credentials --format env`"}
	case p.values["aws_access_key_id"]+p.values["aws_secret_access_key"]+p.values["credential_process"]+p.values["sso_role_name"] != "":
		return &keyPlace{name: inProfile, Provider: &credentials.FileAWSCredentials{Profile: p.name}}
	case set("AWS_WEB_IDENTITY_TOKEN_FILE"):
		role.Endpoint = cmp.Or(os.Getenv("AWS_ENDPOINT_URL_STS"), os.Getenv("AWS_ENDPOINT_URL"))
		return &keyPlace{name: "the web identity", Provider: role}
	case set("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") || set("AWS_CONTAINER_CREDENTIALS_FULL_URI"):
		role.Client = nearby
		return &keyPlace{name: "the container's role", Provider: role}
	case strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true"):
		return nil
	}
	role.Client, role.Endpoint = nearby, os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT")
	return &keyPlace{name: "the instance's role", Provider: role, guess: true}
}

// keys is the provider of a Client's credentials. With none, requests are anonymous, as public buckets allow.
type keys struct {
	place *keyPlace // nil if there is none to try

	mu      sync.Mutex
	asked   bool
	used    *keyPlace
	secrets []string
}

func (k *keys) Retrieve() (credentials.Value, error) { return k.RetrieveWithCredContext(nil) }

func (k *keys) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if place := k.place; place != nil {
		if place.problem != "" {
			return credentials.Value{}, fmt.Errorf("no credentials from %s: %s", place.name, place.problem)
		}
		value, err := place.RetrieveWithCredContext(cc)
		if err == nil {
			k.asked, k.used = true, place
			k.secrets = append(k.secrets, value.SecretAccessKey, value.SessionToken, value.AccessKeyID)
			return value, nil
		}
		if !place.guess || k.used != nil {
			return credentials.Value{}, fmt.Errorf("no credentials from %s: %s", place.name, safeCause(err))
		}
	}
	k.asked = true
	return credentials.Value{SignerType: credentials.SignatureAnonymous}, nil
}

// safeCause passes on only the kinds of error that cannot quote a token or a key.
func safeCause(err error) string {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return cause.Error()
	}
	if cause, ok := errors.AsType[credentials.ErrorResponse](err); ok {
		return fmt.Sprintf("the request was refused (%.64s)", cause.STSError.Code)
	}
	return "it is incomplete, has expired or did not answer; `aws sts get-caller-identity` shows why"
}

func (k *keys) IsExpired() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return !k.asked || k.used != nil && k.used.IsExpired()
}

// origin says whose request was refused.
func (k *keys) origin() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.used == nil {
		return "with no credentials, since none were found"
	}
	return "with the credentials of " + k.used.name
}

func (k *keys) scrub(text string) string {
	const shortest = 8 // anything shorter is no secret, and would match ordinary words
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, secret := range k.secrets {
		if len(secret) >= shortest {
			text = strings.ReplaceAll(text, secret, "[hidden]")
		}
	}
	return text
}
