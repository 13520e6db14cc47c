package s3

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go/logging"

	"gofetch/internal/config"
)

// account is what the AWS variables and files say, as boto3 reads them, where GoFetch's own settings are silent.
type account struct {
	addressing
	region string
	tls    *tls.Config // nil unless a CA bundle is named
	keys   *keys
}

// loadAccount reads the AWS variables and files. It asks for no credentials yet.
func loadAccount(settings config.Settings, retries Retries) (account, error) {
	ctx, files := context.Background(), readAWSFiles()
	chain, err := loadChain(ctx, files, settings.S3Region, retries)
	if missing, ok := errors.AsType[awsconfig.SharedConfigProfileNotExistError](err); ok {
		return account{}, fmt.Errorf("the AWS profile %q is in neither the AWS config file nor the credentials file", missing.Profile)
	} else if err != nil {
		return account{}, fmt.Errorf("the AWS settings cannot be used: %w", err)
	}
	endpoint := settings.S3Endpoint
	if endpoint == "" {
		if endpoint, err = configuredEndpoint(ctx, chain, files); err != nil {
			return account{}, err
		}
	}
	return account{newAddressing(endpoint, chain, files), chain.Region, authorities(chain), newKeys(chain, files)}, nil
}

// loadChain returns the AWS SDK's configuration.
func loadChain(ctx context.Context, files awsFiles, region config.Region, retries Retries) (chain aws.Config, err error) {
	client := awshttp.NewBuildableClient().WithTimeout(retries.Silence).WithTransportOptions(func(t *http.Transport) { t.Proxy = proxyUnlessLinkLocal })
	options := []func(*awsconfig.LoadOptions) error{
		awsconfig.WithRegion(string(region)), awsconfig.WithDefaultRegion(firstRegion),
		awsconfig.WithSharedConfigFiles([]string{files.configPath}), awsconfig.WithSharedCredentialsFiles([]string{files.credentialsPath}),
		awsconfig.WithHTTPClient(client), awsconfig.WithLogger(logging.Nop{}), awsconfig.WithCredentialsCacheOptions(renewEarly),
		withConfiguredURLs(ctx, &chain, files),
	}
	chain, err = awsconfig.LoadDefaultConfig(ctx, options...)
	// In boto3 a profile's role comes before the web identity that a pod is given. The SDK agrees if the profile is named to it.
	variables, profile := sourceOf[awsconfig.EnvConfig](chain), sourceOf[awsconfig.SharedConfig](chain)
	if err == nil && variables.WebIdentityTokenFilePath != "" && !variables.Credentials.HasKeys() && profile.SourceProfileName+profile.CredentialSource != "" {
		return awsconfig.LoadDefaultConfig(ctx, append(options, awsconfig.WithSharedConfigProfile(profile.Profile))...)
	}
	return chain, err
}

// authorities returns nil for the system's. With no bundle of AWS's own, boto3 takes that of Python's requests.
func authorities(chain aws.Config) *tls.Config {
	if client, ok := chain.HTTPClient.(*awshttp.BuildableClient); ok && client.GetTransport().TLSClientConfig.RootCAs != nil {
		return &tls.Config{RootCAs: client.GetTransport().TLSClientConfig.RootCAs}
	}
	if bundle, err := os.ReadFile(os.Getenv("REQUESTS_CA_BUNDLE")); err == nil {
		if pool, err := x509.SystemCertPool(); err == nil && pool.AppendCertsFromPEM(bundle) {
			return &tls.Config{RootCAs: pool}
		}
	}
	return nil
}

// proxyUnlessLinkLocal keeps the instance's role from being asked for through a proxy, which is on another link.
func proxyUnlessLinkLocal(r *http.Request) (*url.URL, error) {
	if net.ParseIP(r.URL.Hostname()).IsLinkLocalUnicast() {
		return nil, nil //nolint:nilnil // this is how a transport is told to connect directly
	}
	return http.ProxyFromEnvironment(r)
}

// configuredURL returns a service's endpoint, or "" for Amazon's. Variables come before the profile, and in each the service's own before the general one.
func configuredURL(ctx context.Context, chain aws.Config, files awsFiles, service string) (string, error) {
	if ignore, _, _ := awsconfig.GetIgnoreConfiguredEndpoints(ctx, chain.ConfigSources); ignore {
		return "", nil
	}
	variables, profile := sourceOf[awsconfig.EnvConfig](chain), sourceOf[awsconfig.SharedConfig](chain)
	inVariable, _, _ := variables.GetServiceBaseEndpoint(ctx, service) // neither can fail
	inProfile, _, _ := profile.GetServiceBaseEndpoint(ctx, service)
	found := cmp.Or(inVariable, variables.BaseEndpoint, inProfile)
	// The SDK passes over a missing section, and requests for a private store would then go to Amazon.
	if name := profile.ServicesSectionName; found == "" && name != "" && files.section("services", name) == nil {
		return "", fmt.Errorf("the AWS profile %q names [services %s], which is not in %s", profile.Profile, name, files.configPath)
	}
	return cmp.Or(found, profile.BaseEndpoint), nil
}

func configuredEndpoint(ctx context.Context, chain aws.Config, files awsFiles) (endpoint config.Endpoint, _ error) {
	text, err := configuredURL(ctx, chain, files, "S3")
	if text == "" {
		return "", err
	}
	if err := endpoint.Set(text); err != nil {
		return "", fmt.Errorf("AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL or the AWS profile's endpoint_url: %w", err)
	}
	return endpoint, nil
}

// withConfiguredURLs points the clients for STS and SSO at the endpoints in a chain, which may be filled in later.
// The SDK builds them before it reads the general endpoint, and would send a private store's tokens to Amazon.
//
//nolint:staticcheck // no newer option reaches those clients
func withConfiguredURLs(ctx context.Context, chain *aws.Config, files awsFiles) awsconfig.LoadOptionsFunc {
	return awsconfig.WithEndpointResolverWithOptions(aws.EndpointResolverWithOptionsFunc(func(service, region string, _ ...any) (aws.Endpoint, error) {
		text, err := configuredURL(ctx, *chain, files, service)
		if text == "" && err == nil {
			err = &aws.EndpointNotFoundError{}
		}
		return aws.Endpoint{URL: text, SigningRegion: region, Source: aws.EndpointSourceCustom}, err
	}))
}

func sourceOf[T any](chain aws.Config) (source T) {
	for _, candidate := range chain.ConfigSources {
		if source, ok := candidate.(T); ok {
			return source
		}
	}
	return source
}
