package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/kballard/go-shellquote"
)

const inEnvironment = "the environment"

func renewEarly(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = time.Minute }

// newKeys takes the provider that the SDK has chosen, except where boto3 would act otherwise.
func newKeys(chain aws.Config, files awsFiles) *keys {
	var sources []aws.CredentialSource
	if provider, ok := chain.Credentials.(aws.CredentialProviderSource); ok {
		sources = provider.ProviderSources()
	}
	instance := aws.IsCredentialsProvider(chain.Credentials, (*ec2rolecreds.Provider)(nil))
	container := slices.Equal(sources, []aws.CredentialSource{aws.CredentialSourceHTTP})
	if instance || container {
		if k := legacyKeys(); k != nil {
			return k
		}
	}
	profile := sourceOf[awsconfig.SharedConfig](chain)
	k := &keys{provider: chain.Credentials, place: fmt.Sprintf("the AWS profile %q", profile.Profile), guess: instance}
	switch {
	case instance:
		k.place = "the instance's role"
	case container:
		k.place = "the container's role"
	case slices.Contains(sources, aws.CredentialSourceEnvVars):
		k.place = inEnvironment
	case slices.Contains(sources, aws.CredentialSourceEnvVarsSTSWebIDToken):
		k.place = "the web identity"
	case slices.Contains(sources, aws.CredentialSourceProcess):
		k.provider = fromProcess(chain, &profile, files)
	}
	return k
}

// legacyKeys returns the keys in the files of the EC2 tools and of boto 2, or nil.
func legacyKeys() *keys {
	type place struct{ path, section, id, secret string }
	places := []place{{pathIn("AWS_CREDENTIAL_FILE"), "", "AWSAccessKeyId", "AWSSecretKey"}}
	paths := []string{"/etc/boto.cfg", os.ExpandEnv("$HOME/.boto")}
	if path := pathIn("BOTO_CONFIG"); path != "" {
		paths = []string{path}
	}
	for _, path := range paths {
		places = append(places, place{path, "Credentials", "aws_access_key_id", "aws_secret_access_key"})
	}
	for _, p := range places {
		section := readINI(p.path).Section(p.section)
		if id := section.Key(p.id).Value(); id != "" {
			return &keys{provider: credentials.NewStaticCredentialsProvider(id, section.Key(p.secret).Value(), ""), place: p.path}
		}
	}
	return nil
}

// fromProcess returns the provider for a profile whose credentials start at a credential_process, and may pass through roles.
// The SDK's own strips the quotes from both ends of the line, cuts it at " #", and gives the rest to a shell.
func fromProcess(chain aws.Config, profile *awsconfig.SharedConfig, files awsFiles) aws.CredentialsProvider {
	if profile.Source != nil {
		chain.Credentials = fromProcess(chain, profile.Source, files)
	} else {
		line := profile.CredentialProcess
		if key := files.key(profile.Profile, "credential_process"); key != nil && !strings.Contains(line, "\n") { // only the SDK joins lines
			line = key.Value()
		}
		chain.Credentials = aws.NewCredentialsCache(processcreds.NewProviderCommand(commandLine(line)), renewEarly)
	}
	if profile.RoleARN == "" {
		return chain.Credentials
	}
	return aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(sts.NewFromConfig(chain), profile.RoleARN, func(o *stscreds.AssumeRoleOptions) {
		o.RoleSessionName, o.Duration = profile.RoleSessionName, cmp.Or(aws.ToDuration(profile.RoleDurationSeconds), time.Hour)
		if profile.ExternalID != "" {
			o.ExternalID = &profile.ExternalID
		}
	}), renewEarly)
}

// commandLine is split into words as a shell would split it, and nothing in it is expanded.
type commandLine string

// NewCommand gives the program neither the job's input nor its output.
func (line commandLine) NewCommand(ctx context.Context) (*exec.Cmd, error) {
	words, err := shellquote.Split(string(line))
	if err != nil || len(words) == 0 {
		return nil, &exec.Error{Name: "credential_process", Err: errors.New("it is empty, or has a quote that is not closed")}
	}
	return exec.CommandContext(ctx, words[0], words[1:]...), nil
}
