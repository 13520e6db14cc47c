package s3

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials/ssocreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

// writeProgram makes a credential_process that logs its runs. Its key is its first argument, or "base-id", and its second is an expiry.
func writeProgram(t *testing.T) (path string, runs func() int) {
	path = t.TempDir() + "/get keys"
	must(t, os.WriteFile(path, []byte(`#!/bin/sh
echo >> "$0.log"
printf '{"Version": 1, "AccessKeyId": "%s", "SecretAccessKey": "secret-of-run-%s"%s}' "${1-base-id}" "$(wc -l < "$0.log")" "${2+, \"Expiration\": \"$2\"}"
`), 0o700))
	return path, func() int {
		log, _ := os.ReadFile(path + ".log")
		return len(log)
	}
}

func TestACredentialProcessIsSplitAsBoto3SplitsIt(t *testing.T) {
	withoutKeys(t)
	program, _ := writeProgram(t)
	for line, id := range map[string]string{
		`"PROGRAM"`:               "base-id",
		`'PROGRAM'`:               "base-id",
		`"PROGRAM" "two words"`:   "two words",
		`"PROGRAM" 'a #b ;c'`:     "a #b ;c",
		`"PROGRAM" a=1&b=$HOME;*`: "a=1&b=$HOME;*",
		`"PROGRAM" one\ word`:     "one word",
		"sh 'PROGRAM'\n  below":   "below",
	} {
		line = strings.Replace(line, "PROGRAM", program, 1)
		setFile(t, "AWS_CONFIG_FILE", "[default]\ncredential_process = "+line+"\n")
		expectKeys(t, id, `the AWS profile "default"`)
	}
	for line, cause := range map[string]string{"false": "exit status 1", "no-such-program": "not found", `echo "`: "not closed", "echo": "incomplete"} {
		setFile(t, "AWS_SHARED_CREDENTIALS_FILE", "[default]\ncredential_process = "+line+" "+testSecret)
		expectRefusal(t, cause, testSecret)
	}
}

func TestARoleStartsFromAProcessAndComesBeforeAWebIdentity(t *testing.T) {
	withoutKeys(t)
	newSTS(t)
	program, runs := writeProgram(t)
	t.Setenv("AWS_ROLE_ARN", "arn:aws:iam::1:role/pod")
	setFile(t, "AWS_WEB_IDENTITY_TOKEN_FILE", "bad-token")
	setFile(t, "AWS_CONFIG_FILE", fmt.Sprintf("[default]\nrole_arn = arn:aws:iam::1:role/reader\nsource_profile = base\n[profile base]\ncredential_process = %q\n", program))
	if expectKeys(t, "role-id", `the AWS profile "default"`); runs() != 1 {
		t.Errorf("%d runs", runs())
	}
}

func TestTheTokenServiceIsAtTheGeneralEndpoint(t *testing.T) {
	withoutKeys(t)
	newSTS(t)
	endpoint := os.Getenv("AWS_ENDPOINT_URL_STS")
	must(t, os.Unsetenv("AWS_ENDPOINT_URL_STS"))
	t.Setenv("AWS_ROLE_ARN", "arn:aws:iam::1:role/pod")
	setFile(t, "AWS_WEB_IDENTITY_TOKEN_FILE", "good-token")
	t.Setenv("AWS_ENDPOINT_URL", endpoint)
	expectKeys(t, "role-id", "the web identity")
	t.Setenv("AWS_ENDPOINT_URL", "")
	for _, file := range []string{"[default]\nendpoint_url = ", "[default]\nservices = own\n[services own]\nsts =\n  endpoint_url = "} {
		setFile(t, "AWS_CONFIG_FILE", file+endpoint)
		expectKeys(t, "role-id", "the web identity")
	}
}

func TestWithNoEndpointTheSDKNamesTheTokenService(t *testing.T) {
	isolate(t)
	chain, err := loadChain(t.Context(), readAWSFiles(), "eu-west-3", Retries{})
	must(t, err)
	sent := &recorder{}
	chain.HTTPClient = &http.Client{Transport: sent}
	_, err = sts.NewFromConfig(chain).GetCallerIdentity(t.Context(), nil)
	if sent.request == nil || sent.request.URL.Host != "sts.eu-west-3.amazonaws.com" {
		t.Fatal(sent.request, err)
	}
}

func TestKeysAreAskedForAgainOnlyWhenTheyExpire(t *testing.T) {
	const requests = 2 * keptCredentials
	withoutKeys(t)
	for expiry, want := range map[string]int{"": 1, "2099-01-01T00:00:00Z": 1, "2001-01-01T00:00:00Z": requests} {
		program, runs := writeProgram(t)
		setFile(t, "AWS_CONFIG_FILE", fmt.Sprintf("[default]\ncredential_process = %q id %s\n", program, expiry))
		k := load(t).keys
		for range requests {
			value, err := k.Retrieve()
			if must(t, err); k.scrub(value.SecretAccessKey) != "[hidden]" {
				t.Errorf("%s is not hidden", value.SecretAccessKey)
			}
		}
		if runs() != want || len(k.recent) != min(want, keptCredentials) {
			t.Errorf("expiry %q: %d runs, and %d sets of keys are kept", expiry, runs(), len(k.recent))
		}
	}
}

func TestAnExpiredSSOTokenIsRefreshed(t *testing.T) {
	withoutKeys(t)
	portal := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct{ RefreshToken string }
		switch _ = json.NewDecoder(r.Body).Decode(&request); {
		case request.RefreshToken == "good-refresh":
			fmt.Fprint(w, `{"accessToken": "fresh", "expiresIn": 3600, "refreshToken": "next-refresh"}`)
		case r.Header.Get("X-Amz-Sso_bearer_token") == "fresh":
			fmt.Fprint(w, `{"roleCredentials": {"accessKeyId": "sso-id", "secretAccessKey": "s", "sessionToken": "t", "expiration": 4070908800000}}`)
		default:
			w.Header().Set("X-Amzn-Errortype", "InvalidGrantException")
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	defer portal.Close()
	t.Setenv("AWS_ENDPOINT_URL", portal.URL)
	setFile(t, "AWS_CONFIG_FILE", "[default]\nsso_session = work\nsso_account_id = 1\nsso_role_name = reader\n"+
		"[sso-session work]\nsso_region = us-east-1\nsso_start_url = "+portal.URL)
	cache, err := ssocreds.StandardCachedTokenFilepath("work")
	must(t, err)
	must(t, os.MkdirAll(filepath.Dir(cache), 0o700))
	const token = `{"accessToken": "stale", "expiresAt": "2001-01-01T00:00:00Z", "refreshToken": %q, "clientId": "c", "clientSecret": "s"}`
	must(t, os.WriteFile(cache, fmt.Appendf(nil, token, "bad-refresh"), 0o600))
	expectRefusal(t, "InvalidGrantException", "bad-refresh")
	must(t, os.WriteFile(cache, fmt.Appendf(nil, token, "good-refresh"), 0o600))
	expectKeys(t, "sso-id", `the AWS profile "default"`)
}

func TestOlderPlacesForKeys(t *testing.T) {
	withoutKeys(t)
	setFile(t, "BOTO_CONFIG", "[Credentials]\naws_access_key_id = boto-id\naws_secret_access_key = s\n")
	expectKeys(t, "boto-id", os.Getenv("BOTO_CONFIG"))
	setFile(t, "AWS_CREDENTIAL_FILE", "AWSAccessKeyId=ec2-id\nAWSSecretKey=s\n")
	expectKeys(t, "ec2-id", os.Getenv("AWS_CREDENTIAL_FILE"))

	must(t, os.WriteFile(os.Getenv("HOME")+"/keys", []byte("[default]\naws_access_key_id = home-id\naws_secret_access_key = s\n"), 0o600))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", "~/keys")
	expectKeys(t, "home-id", "default")

	t.Setenv("AWS_ACCESS_KEY_ID", testKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", testSecret)
	t.Setenv("AWS_SECURITY_TOKEN", "token")
	if value, err := load(t).keys.Retrieve(); value.SessionToken != "token" {
		t.Errorf("%q, %v", value.SessionToken, err)
	}
}
