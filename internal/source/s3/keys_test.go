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

// Choosing a place makes no request.
func TestTheOrderOfCredentials(t *testing.T) {
	isolate(t)
	p := profile{"default", map[string]string{"aws_access_key_id": "id"}}
	t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "/token")
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://127.0.0.1:1")
	expect := func(want string) {
		t.Helper()
		if got := findKeys(p, "", nil); got == nil || !strings.Contains(got.name+": "+got.problem, want) {
			t.Fatalf("got %+v, want %s", got, want)
		}
	}
	expect("the environment")
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	expect("only one of")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	expect("the AWS profile")
	p.values["role_arn"] = "arn"
	expect("role_arn is not supported")
	clear(p.values)
	expect("the web identity")
	t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "")
	expect("the container's role")
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", "")
	if place := findKeys(p, "", nil); place != nil {
		t.Fatalf("%s would be asked although the metadata service is disabled", place.name)
	}
	if value, err := new(keys).Retrieve(); err != nil || !value.SignerType.IsAnonymous() {
		t.Fatal("with no credentials, requests are not anonymous:", err)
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
	client, err := New(config.Defaults(), Patience{1, time.Minute})
	if must(t, err); client.endpoint != server.URL {
		t.Fatal(client.endpoint)
	}
	_, err = client.Stat(t.Context(), at("file"))
	must(t, err)
	if signature := <-signatures; !strings.Contains(signature, "=work-id/") || !strings.Contains(signature, "/eu-west-3/") {
		t.Fatal(signature)
	}

	t.Setenv("AWS_PROFILE", "typo")
	if _, err := readProfile(); err == nil || !strings.Contains(err.Error(), `"typo"`) {
		t.Fatal(err)
	}
	setFile(t, "AWS_SHARED_CREDENTIALS_FILE", "[typo]\naws_secret_access_key "+testSecret)
	if _, err := readProfile(); err == nil || strings.Contains(err.Error(), testSecret) {
		t.Fatal(err)
	}
}

func TestAWebIdentityIsExchangedForKeys(t *testing.T) {
	isolate(t)
	const namespace = `xmlns="https://sts.amazonaws.com/doc/2011-06-15/"`
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if token := r.FormValue("WebIdentityToken"); token != "good-token" {
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprintf(w, "<ErrorResponse %s><Error><Code>InvalidIdentityToken</Code><Message>%s</Message></Error></ErrorResponse>", namespace, token)
			return
		}
		fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse %s><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>role-id</AccessKeyId>
			<SecretAccessKey>s</SecretAccessKey><Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`, namespace)
	}))
	defer sts.Close()
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	t.Setenv("AWS_ENDPOINT_URL_STS", sts.URL)
	setFile(t, "AWS_WEB_IDENTITY_TOKEN_FILE", "bad-token")
	k := &keys{place: findKeys(profile{}, "", &http.Transport{})}
	if _, err := k.Retrieve(); err == nil || !strings.Contains(err.Error(), "InvalidIdentityToken") || strings.Contains(err.Error(), "bad-token") {
		t.Fatal(err)
	}
	setFile(t, "AWS_WEB_IDENTITY_TOKEN_FILE", "good-token")
	if value, err := k.Retrieve(); err != nil || value.AccessKeyID != "role-id" || k.IsExpired() {
		t.Fatal(value.AccessKeyID, err)
	}
}
