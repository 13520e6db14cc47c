package shared

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"

	"gofetch/internal/config"
)

func tlsConfig(s config.Sharing) (*tls.Config, error) {
	c := &tls.Config{}
	if s.CA != "" {
		text, err := readSmall(s.CA)
		if err != nil {
			return nil, fmt.Errorf("--shared-ca: %w", err)
		}
		if c.RootCAs = x509.NewCertPool(); !c.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("--shared-ca: %s holds no PEM certificate", s.CA)
		}
	}
	if s.Cert+s.Key != "" {
		pair, err := tls.LoadX509KeyPair(string(cmp.Or(s.Cert, s.Key)), string(cmp.Or(s.Key, s.Cert)))
		if err != nil {
			return nil, fmt.Errorf("--shared-cert and --shared-key: %w", err)
		}
		c.Certificates = []tls.Certificate{pair}
	}
	return c, nil
}

// tlsDialer connects to the shards of a cluster. It holds the addresses in the cluster's URL.
type tlsDialer []string

// dial verifies a server that has a name against that name. A managed cluster announces its shards by IP address
// and gives them the certificate of its own name, so such a shard may show one for a host of the URL or for its address.
func (servers tlsDialer) dial(ctx context.Context, address string, dialer *net.Dialer, settings *tls.Config) (net.Conn, error) {
	dialAs := func(name string) (net.Conn, error) {
		named := settings.Clone()
		named.ServerName = name
		return (&tls.Dialer{NetDialer: dialer, Config: named}).DialContext(ctx, "tcp", address)
	}
	names := servers.namesFor(address)
	conn, err := dialAs(names[0])
	if wrong, ok := errors.AsType[x509.HostnameError](err); ok {
		for _, name := range names[1:] {
			if wrong.Certificate.VerifyHostname(name) == nil {
				return dialAs(name)
			}
		}
	}
	return conn, err
}

// namesFor returns the names that a server's certificate may have, the likeliest first.
func (servers tlsDialer) namesFor(address string) (names []string) {
	own, _, _ := net.SplitHostPort(address) // the dialer reports a bad address
	if net.ParseIP(own) != nil {
		for _, server := range servers {
			if host, _, err := net.SplitHostPort(server); err == nil && net.ParseIP(host) == nil {
				names = append(names, host)
			}
		}
	}
	return append(names, own)
}
