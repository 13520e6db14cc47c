package shared

import (
	"bufio"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"gofetch/internal/config"
)

// certify returns a certificate that is its own authority, and the file that holds it.
func certify(t *testing.T, name string) (tls.Certificate, config.Path) {
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), DNSNames: []string{name}}
	if ip := net.ParseIP(name); ip != nil {
		template.DNSNames, template.IPAddresses = nil, []net.IP{ip}
	}
	public, private, _ := ed25519.GenerateKey(nil)
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	path := t.TempDir() + "/ca.pem"
	must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, config.Path(path)
}

// serveShard speaks enough of Valkey's protocol over TLS to give each command's fixed answer, and returns its port.
func serveShard(t *testing.T, certificate tls.Certificate, answers map[string]string) int {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{certificate}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	answers["HELLO"] = "%2\r\n+version\r\n+7.2.0\r\n+proto\r\n:3\r\n"
	answers["CLIENT"], answers["PING"] = "+OK\r\n", "+PONG\r\n"
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					if strings.HasPrefix(lines.Text(), "*") && lines.Scan() && lines.Scan() {
						_, _ = io.WriteString(conn, answers[lines.Text()])
					}
				}
			}()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

func TestAShardAnnouncedByAddressIsVerifiedAgainstTheURL(t *testing.T) {
	for _, c := range []struct {
		name    string // in the shard's certificate
		trusted bool
		failure string
	}{
		{"localhost", true, ""},
		{"127.0.0.1", true, ""},
		{"another.example", true, "not localhost"},
		{"localhost", false, "unknown authority"},
	} {
		own, authorities := certify(t, "localhost")
		shards, authority := certify(t, c.name)
		if c.trusted {
			one, _ := readSmall(authorities)
			other, _ := readSmall(authority)
			must(t, os.WriteFile(string(authorities), slices.Concat(one, other), 0o600))
		}
		shard := serveShard(t, shards, map[string]string{"GET": "$5\r\nvalue\r\n"})
		slots := fmt.Sprintf("*1\r\n*3\r\n:0\r\n:16383\r\n*3\r\n+127.0.0.1\r\n:%d\r\n+id\r\n", shard)
		settings := config.Sharing{CA: authorities}
		must(t, settings.Store.Set(fmt.Sprintf("rediss://localhost:%d", serveShard(t, own, map[string]string{"CLUSTER": slots}))))
		cluster, err := dialValkey(settings)
		if err != nil {
			t.Fatal(err)
		}
		value, err := cluster.get(t.Context(), key{})
		if c.failure == "" && string(value) != "value" || c.failure != "" && !strings.Contains(fmt.Sprint(err), c.failure) {
			t.Errorf("%+v: %q, %v", c, value, err)
		}
		cluster.close()
	}
}

func TestTheNamesThatAServersCertificateMayHave(t *testing.T) {
	servers := tlsDialer{"one:6379", "127.0.0.2:6379", "two:6379"}
	for address, want := range map[string]string{"127.0.0.3:1": "one two 127.0.0.3", "[::1]:1": "one two ::1", "two:6379": "two", "three:1": "three"} {
		if got := strings.Join(servers.namesFor(address), " "); got != want {
			t.Errorf("%s: got %s, want %s", address, got, want)
		}
	}
}
