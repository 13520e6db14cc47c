package s3

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"gofetch/internal/config"
)

func setFile(t *testing.T, variable, text string) {
	path := t.TempDir() + "/file"
	must(t, os.WriteFile(path, []byte(text), 0o600))
	t.Setenv(variable, path)
}

// withoutKeys leaves the chain nothing to find. It still cannot reach a metadata service.
func withoutKeys(t *testing.T) {
	isolate(t)
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	t.Setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
}

func load(t *testing.T) account {
	t.Helper()
	a, err := loadAccount(config.Defaults(), Retries{1, time.Minute})
	must(t, err)
	return a
}

func expectKeys(t *testing.T, id, origin string) {
	t.Helper()
	k := load(t).keys
	if value, err := k.Retrieve(); err != nil || value.AccessKeyID != id || value.SignerType.IsAnonymous() != (id == "") || !strings.Contains(k.origin(), origin) {
		t.Fatalf("got %q %s, %v; want %q from %s", value.AccessKeyID, k.origin(), err, id, origin)
	}
}

func expectRefusal(t *testing.T, cause, secret string) {
	t.Helper()
	if _, err := load(t).keys.Retrieve(); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), secret) {
		t.Fatalf("got %v, want %s", err, cause)
	}
}

// newSTS serves a token service on loopback. It gives "role-id" for the token "good-token", or to a request signed by "base-id".
func newSTS(t *testing.T) {
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if token := r.FormValue("WebIdentityToken"); token != "good-token" && !strings.Contains(r.Header.Get("Authorization"), "=base-id/") {
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprintf(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>%s</Message></Error></ErrorResponse>", token)
			return
		}
		fmt.Fprintf(w, `<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>role-id</AccessKeyId><SecretAccessKey>s</SecretAccessKey>
			<SessionToken>t</SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></%[1]sResult></%[1]sResponse>`, r.FormValue("Action"))
	}))
	t.Cleanup(sts.Close)
	t.Setenv("AWS_ENDPOINT_URL_STS", sts.URL)
}

func TestTheOrderOfCredentials(t *testing.T) {
	withoutKeys(t)
	newSTS(t)
	expectKeys(t, "", "none were found")

	container := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"AccessKeyId": "container-id", "SecretAccessKey": "s"}`)
	}))
	defer container.Close()
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", container.URL)
	expectKeys(t, "container-id", "the container's role")

	setFile(t, "AWS_CONFIG_FILE", `[default]
credential_process = printf %s '{"Version": 1, "AccessKeyId": "process id", "SecretAccessKey": "s"}'
`)
	expectKeys(t, "process id", `the AWS profile "default"`)

	setFile(t, "AWS_CONFIG_FILE", "[default]\nrole_arn = arn:aws:iam::1:role/reader\nsource_profile = base\n")
	setFile(t, "AWS_SHARED_CREDENTIALS_FILE", "[base]\naws_access_key_id = base-id\naws_secret_access_key = "+testSecret)
	expectKeys(t, "role-id", `the AWS profile "default"`)

	setFile(t, "AWS_CONFIG_FILE", "[default]\naws_access_key_id = file-id\naws_secret_access_key = "+testSecret)
	expectKeys(t, "file-id", `the AWS profile "default"`)

	t.Setenv("AWS_ROLE_ARN", "arn:aws:iam::1:role/pod")
	setFile(t, "AWS_WEB_IDENTITY_TOKEN_FILE", "bad-token")
	expectRefusal(t, "the web identity: the request was refused (AccessDenied)", "bad-token")
	setFile(t, "AWS_WEB_IDENTITY_TOKEN_FILE", "good-token")
	expectKeys(t, "role-id", "the web identity")

	t.Setenv("AWS_SECRET_ACCESS_KEY", testSecret)
	expectRefusal(t, "only one of", testSecret)
	t.Setenv("AWS_ACCESS_KEY_ID", testKey)
	expectKeys(t, testKey, "the environment")
}

func TestTheOrderOfEndpoints(t *testing.T) {
	isolate(t)
	expect := func(want string) {
		t.Helper()
		if got := load(t).endpoint; got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	setFile(t, "AWS_CONFIG_FILE", "[default]\nendpoint_url = http://127.0.0.1:1\n")
	expect("http://127.0.0.1:1")
	setFile(t, "AWS_CONFIG_FILE", "[default]\nendpoint_url = http://127.0.0.1:1\nservices = own\n[services own]\ns3 =\n  endpoint_url = http://127.0.0.1:2\n")
	expect("http://127.0.0.1:2")
	setFile(t, "AWS_CONFIG_FILE", "[default]\nservices = typo\n[services own]\ns3 =\n  endpoint_url = http://127.0.0.1:2\n")
	if _, err := loadAccount(config.Defaults(), Retries{}); err == nil || !strings.Contains(err.Error(), "[services typo]") {
		t.Fatal(err)
	}
	t.Setenv("AWS_ENDPOINT_URL", "127.0.0.1:3")
	expect("https://127.0.0.1:3")
	t.Setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:4")
	expect("http://127.0.0.1:4")
	settings := config.Defaults()
	settings.S3Endpoint, settings.S3Region = "http://127.0.0.1:5", "own"
	t.Setenv("AWS_REGION", "other")
	if a, err := loadAccount(settings, Retries{}); err != nil || a.endpoint != "http://127.0.0.1:5" || a.region != "own" {
		t.Fatal(a.endpoint, a.region, err)
	}
}

func TestAProfileGivesKeysRegionEndpointAndAuthority(t *testing.T) {
	isolate(t)
	signatures := make(chan string, 1)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		signatures <- r.Header.Get("Authorization")
		http.ServeContent(w, r, "", time.Now(), strings.NewReader("data"))
	}))
	defer server.Close()
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	t.Setenv("AWS_PROFILE", "work")
	setFile(t, "AWS_CA_BUNDLE", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	setFile(t, "AWS_CONFIG_FILE", "[profile work]\nregion = eu-west-3\nendpoint_url = "+server.URL+"\ns3 =\n  addressing_style = path\n")
	setFile(t, "AWS_SHARED_CREDENTIALS_FILE", "[work]\r\naws_access_key_id = work-id\r\naws_secret_access_key = "+testSecret+"\r\n")
	client, err := New(config.Defaults(), Retries{1, time.Minute})
	if must(t, err); client.endpoint != server.URL {
		t.Fatal(client.endpoint)
	}
	_, err = backend{func() (*Client, error) { return client, nil }}.Stat(t.Context(), at("file"), nil)
	must(t, err)
	if signature := <-signatures; !strings.Contains(signature, "=work-id/") || !strings.Contains(signature, "/eu-west-3/") {
		t.Fatal(signature)
	}

	t.Setenv("REQUESTS_CA_BUNDLE", os.Getenv("AWS_CA_BUNDLE"))
	t.Setenv("AWS_CA_BUNDLE", "")
	_, err = NewBackend(config.Defaults(), Retries{1, time.Minute}).Stat(t.Context(), at("file"), nil)
	must(t, err)

	t.Setenv("AWS_PROFILE", "typo")
	if _, err := New(config.Defaults(), Retries{}); err == nil || !strings.Contains(err.Error(), `"typo"`) {
		t.Fatal(err)
	}
	setFile(t, "AWS_SHARED_CREDENTIALS_FILE", "[typo]\naws_access_key_id = id\naws_secret_access_key "+testSecret)
	if _, err := New(config.Defaults(), Retries{}); err == nil || strings.Contains(err.Error(), testSecret) {
		t.Fatal(err)
	}
}
