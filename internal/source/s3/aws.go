package s3

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"gofetch/internal/config"
)

// account is what the AWS SDK's configuration chain says, where GoFetch's own settings are silent.
type account struct {
	endpoint, region string
	tls              *tls.Config // nil unless a CA bundle is named
	keys             *keys
}

// loadAccount reads the AWS variables and files. It asks for no credentials yet.
func loadAccount(settings config.Settings, retries Retries) (account, error) {
	ctx := context.Background()
	client := awshttp.NewBuildableClient().WithTimeout(retries.Silence).WithTransportOptions(func(t *http.Transport) { t.Proxy = proxyUnlessLinkLocal })
	chain, err := awsconfig.LoadDefaultConfig(ctx,
		awsconfig.WithRegion(string(settings.S3Region)), awsconfig.WithDefaultRegion("us-east-1"),
		awsconfig.WithHTTPClient(client), awsconfig.WithLogger(logging.Nop{}),
		awsconfig.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = time.Minute }))
	if missing, ok := errors.AsType[awsconfig.SharedConfigProfileNotExistError](err); ok {
		return account{}, fmt.Errorf("the AWS profile %q is in neither the AWS config file nor the credentials file", missing.Profile)
	} else if err != nil {
		return account{}, fmt.Errorf("the AWS settings cannot be used: %w", err)
	}
	endpoint := settings.S3Endpoint
	if configured := configuredEndpoint(ctx, chain); endpoint == "" && configured != "" {
		if err := endpoint.Set(configured); err != nil {
			return account{}, fmt.Errorf("AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL or the AWS profile's endpoint_url: %w", err)
		}
	}
	a := account{endpoint: cmp.Or(string(endpoint), "https://s3.amazonaws.com"), region: chain.Region, keys: newKeys(chain)}
	if client, ok := chain.HTTPClient.(*awshttp.BuildableClient); ok && client.GetTransport().TLSClientConfig.RootCAs != nil {
		a.tls = &tls.Config{RootCAs: client.GetTransport().TLSClientConfig.RootCAs}
	}
	return a, nil
}

// proxyUnlessLinkLocal keeps the instance's role from being asked for through a proxy, which is on another link.
func proxyUnlessLinkLocal(r *http.Request) (*url.URL, error) {
	if net.ParseIP(r.URL.Hostname()).IsLinkLocalUnicast() {
		return nil, nil //nolint:nilnil // this is how a transport is told to connect directly
	}
	return http.ProxyFromEnvironment(r)
}

// configuredEndpoint ranks as the SDK's own S3 client does: variables before the profile, and in each S3's own before the general one.
func configuredEndpoint(ctx context.Context, chain aws.Config) string {
	if ignore, _, _ := awsconfig.GetIgnoreConfiguredEndpoints(ctx, chain.ConfigSources); ignore {
		return ""
	}
	variables, profile := sourceOf[awsconfig.EnvConfig](chain), sourceOf[awsconfig.SharedConfig](chain)
	inVariable, _, _ := variables.GetServiceBaseEndpoint(ctx, "S3") // neither can fail
	inProfile, _, _ := profile.GetServiceBaseEndpoint(ctx, "S3")
	return cmp.Or(inVariable, variables.BaseEndpoint, inProfile, profile.BaseEndpoint)
}

func sourceOf[T any](chain aws.Config) (source T) {
	for _, candidate := range chain.ConfigSources {
		if source, ok := candidate.(T); ok {
			return source
		}
	}
	return source
}

// keys gives the chain's credentials to the client that signs. With none, requests are anonymous, as public buckets allow.
type keys struct {
	provider aws.CredentialsProvider
	place    string // where they come from, in words
	// guess says that nothing has named the place, so its failure is no error.
	guess bool

	mu        sync.Mutex
	anonymous bool
	secrets   []string
}

func newKeys(chain aws.Config) *keys {
	k := &keys{provider: chain.Credentials, guess: aws.IsCredentialsProvider(chain.Credentials, (*ec2rolecreds.Provider)(nil))}
	var sources []aws.CredentialSource
	if provider, ok := chain.Credentials.(aws.CredentialProviderSource); ok {
		sources = provider.ProviderSources()
	}
	switch {
	case k.guess:
		k.place = "the instance's role"
	case slices.Contains(sources, aws.CredentialSourceEnvVars):
		k.place = "the environment"
	case slices.Contains(sources, aws.CredentialSourceEnvVarsSTSWebIDToken):
		k.place = "the web identity"
	case slices.Equal(sources, []aws.CredentialSource{aws.CredentialSourceHTTP}):
		k.place = "the container's role"
	default:
		k.place = fmt.Sprintf("the AWS profile %q", sourceOf[awsconfig.SharedConfig](chain).Profile)
	}
	return k
}

func (k *keys) Retrieve() (credentials.Value, error) { return k.RetrieveWithCredContext(nil) }

func (k *keys) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	// The SDK would pass over half a pair, and read the data as someone else.
	if (os.Getenv("AWS_ACCESS_KEY_ID") == "") != (os.Getenv("AWS_SECRET_ACCESS_KEY") == "") {
		return credentials.Value{}, errors.New("no credentials from the environment: only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set")
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.anonymous {
		return credentials.Value{SignerType: credentials.SignatureAnonymous}, nil
	}
	limit, guessing := time.Minute, k.guess && k.secrets == nil
	if guessing {
		limit = 2 * time.Second
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	got, err := k.provider.Retrieve(ctx)
	if k.anonymous = err != nil && guessing; k.anonymous {
		return credentials.Value{SignerType: credentials.SignatureAnonymous}, nil
	} else if err != nil {
		return credentials.Value{}, fmt.Errorf("no credentials from %s: %s", k.place, safeCause(err))
	}
	if !slices.Contains(k.secrets, got.AccessKeyID) {
		k.secrets = append(k.secrets, got.SecretAccessKey, got.SessionToken, got.AccessKeyID)
	}
	return credentials.Value{
		AccessKeyID: got.AccessKeyID, SecretAccessKey: got.SecretAccessKey, SessionToken: got.SessionToken, SignerType: credentials.SignatureV4,
	}, nil
}

// IsExpired always says yes, which leaves keeping and renewing the credentials to the SDK.
func (*keys) IsExpired() bool { return true }

// safeCause passes on only the kinds of error that cannot quote a token or a key.
func safeCause(err error) string {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return cause.Error()
	}
	if cause, ok := errors.AsType[smithy.APIError](err); ok {
		return fmt.Sprintf("the request was refused (%.64s)", cause.ErrorCode())
	}
	return "it is incomplete, has expired or did not answer; `aws sts get-caller-identity` shows why"
}

// origin says whose request was refused.
func (k *keys) origin() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.secrets == nil {
		return "with no credentials, since none were found"
	}
	return "with the credentials of " + k.place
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
