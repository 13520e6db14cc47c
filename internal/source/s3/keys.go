package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// keys gives the chain's credentials to the client that signs. With none, requests are anonymous, as public buckets allow.
type keys struct {
	provider aws.CredentialsProvider
	place    string // where they come from, in words
	// guess says that nothing has named the place, so its failure is no error.
	guess bool

	mu        sync.Mutex
	anonymous bool
	recent    []aws.Credentials // the last few, with which requests may still be under way
}

const keptCredentials = 4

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
	limit, guessing := time.Minute, k.guess && k.recent == nil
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
	if k.place == inEnvironment {
		got.SessionToken = cmp.Or(got.SessionToken, os.Getenv("AWS_SECURITY_TOKEN")) // its older name
	}
	if !slices.Contains(k.recent, got) {
		k.recent = append(k.recent[max(len(k.recent)+1-keptCredentials, 0):], got)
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
	if cause, ok := errors.AsType[*exec.ExitError](err); ok {
		return "its credential_process ended with " + cause.String()
	}
	if cause, ok := errors.AsType[*exec.Error](err); ok {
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
	if k.recent == nil {
		return "with no credentials, since none were found"
	}
	return "with the credentials of " + k.place
}

func (k *keys) scrub(text string) string {
	const shortest = 8 // anything shorter is no secret, and would match ordinary words
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, c := range k.recent {
		for _, secret := range []string{c.SecretAccessKey, c.SessionToken, c.AccessKeyID} {
			if len(secret) >= shortest {
				text = strings.ReplaceAll(text, secret, "[hidden]")
			}
		}
	}
	return text
}
