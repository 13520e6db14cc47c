package shared

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"

	"gofetch/internal/cache/disk"
	"gofetch/internal/config"
)

const (
	// valkeyChunk leaves room for the headers: the server's allocator would round 2 MiB and a few bytes up to 2.5.
	valkeyChunk   = 7 * disk.BlockSize
	valkeyTimeout = 2 * time.Second
)

// valkeyStore uses only commands that need no scripting and that every version of Redis has.
// Its client pipelines the calls of all goroutines over one connection to each server.
type valkeyStore struct {
	client   valkey.Client
	ttl      time.Duration
	password string
	room     room
}

// valkeyOptions reads the files that the settings name, so that a renewed password or certificate is used.
func valkeyOptions(s config.Sharing) (valkey.ClientOption, error) {
	options := valkey.ClientOption{
		InitAddress: append([]string{}, s.Store.Servers...), ShuffleInit: true, SelectDB: s.Store.Database,
		Username: s.Store.User, Password: string(s.Store.Password),
		Dialer: net.Dialer{Timeout: valkeyTimeout}, ConnWriteTimeout: 2 * valkeyTimeout,
		DisableCache: true, DisableRetry: true, AlwaysPipelining: true, PipelineMultiplex: -1,
		// A node has a connection to every shard.
		RingScaleEachConn: 10, ReadBufferEachConn: 64 << 10, WriteBufferEachConn: 64 << 10,
	}
	if s.PasswordFile != "" {
		text, err := readSmall(s.PasswordFile)
		if err != nil {
			return options, fmt.Errorf("--shared-password-file: %w", err)
		}
		options.Password = strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff"))
		if options.Password == "" || strings.ContainsAny(options.Password, "\r\n\x00") {
			return options, fmt.Errorf("--shared-password-file: %s must hold one line of UTF-8, which is the password", s.PasswordFile)
		}
		if s.Store.OneWord {
			options.Username = string(s.Store.Password)
		}
	}
	if !s.Store.TLS {
		if s.CA+s.Cert+s.Key != "" {
			return options, errors.New("a certificate is named, but --shared does not use TLS; write rediss://")
		}
		return options, nil
	}
	var err error
	options.TLSConfig, err = tlsConfig(s)
	options.DialCtxFn = tlsDialer(s.Store.Servers).dial
	return options, err
}

func readSmall(path config.Path) ([]byte, error) {
	const limit = 4 << 20
	file, err := os.Open(string(path))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, limit+1))
	if len(text) > limit {
		return nil, fmt.Errorf("%s has more than %d bytes", path, limit)
	}
	return text, err
}

func dialValkey(s config.Sharing) (store, error) {
	options, err := valkeyOptions(s)
	if err != nil {
		return nil, err
	}
	v := &valkeyStore{ttl: time.Duration(s.TTL), password: options.Password}
	if v.client, err = valkey.NewClient(options); err != nil {
		if len(options.InitAddress) > 1 && strings.Contains(err.Error(), "cluster support disabled") {
			return nil, errors.New("several servers are named, but they are not a cluster")
		}
		return nil, v.explain(err)
	}
	return v, nil
}

// explain does not keep the cause: a server repeats the arguments of a command that it does not know.
func (v *valkeyStore) explain(err error) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	switch code, _, _ := strings.Cut(text, " "); {
	case code == "OOM":
		return errFull
	case code == "NOAUTH":
		text = "it wants a password; see --shared-password-file"
	case code == "WRONGPASS":
		text = "it refused the user or the password"
	case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded):
		text = fmt.Sprintf("no answer within %s", valkeyTimeout)
	case errors.Is(err, io.EOF):
		text = "it closed the connection"
	}
	text, _, _ = strings.Cut(text, ", with args")
	if v.password != "" {
		text = strings.ReplaceAll(text, v.password, "[hidden]")
	}
	return errors.New(text)
}

func (v *valkeyStore) explainWrite(err error) error {
	if answer, ok := valkey.IsValkeyErr(err); ok {
		switch code, _, _ := strings.Cut(answer.Error(), " "); code {
		case "NOPERM", "READONLY", "MISCONF", "NOREPLICAS":
			return refusal("refuses writes (" + code + "), so only what it has is used")
		}
	}
	return v.explain(err)
}

func valkeyKey(k key) string { return keyPrefix + ":" + k.String() }

func (v *valkeyStore) get(ctx context.Context, k key) ([]byte, error) {
	value, err := v.client.Do(ctx, v.client.B().Get().Key(valkeyKey(k)).Build()).AsBytes()
	switch {
	case valkey.IsValkeyNil(err):
		return nil, nil
	case err == nil && value == nil, err != nil && strings.HasPrefix(err.Error(), "WRONGTYPE"):
		return []byte{}, nil // something is there, and it is no entry
	}
	return value, v.explain(err)
}

func (v *valkeyStore) claim(ctx context.Context, k key) (bool, error) {
	err := v.client.Do(ctx, v.client.B().Set().Key(valkeyKey(k)).Value(lease).Nx().Px(leaseTime).Build()).Error()
	if valkey.IsValkeyNil(err) {
		return false, nil
	}
	return err == nil, v.explainWrite(err)
}

func (v *valkeyStore) renew(ctx context.Context, k key) error {
	return v.explainWrite(v.client.Do(ctx, v.client.B().Pexpire().Key(valkeyKey(k)).Milliseconds(leaseTime.Milliseconds()).Build()).Error())
}

func (v *valkeyStore) put(ctx context.Context, k key, value []byte) error {
	if !v.room.take(int64(len(value)), func() []string { return v.reports(ctx) }) {
		return errFull
	}
	set := v.client.B().Set().Key(valkeyKey(k)).Value(valkey.BinaryString(value))
	if v.ttl == 0 {
		return v.explainWrite(v.client.Do(ctx, set.Build()).Error())
	}
	return v.explainWrite(v.client.Do(ctx, set.Px(max(v.ttl, time.Millisecond)).Build()).Error())
}

func (v *valkeyStore) remove(ctx context.Context, k key) error {
	return v.explainWrite(v.client.Do(ctx, v.client.B().Del().Key(valkeyKey(k)).Build()).Error())
}

// reports returns what each server says of itself. One that will not say is left to its own policy.
func (v *valkeyStore) reports(ctx context.Context) (texts []string) {
	ctx, cancel := context.WithTimeout(ctx, valkeyTimeout/4)
	defer cancel()
	nodes := v.client.Nodes()
	answers := make(chan string, len(nodes))
	for _, node := range nodes {
		go func() {
			text, _ := node.Do(ctx, node.B().Info().Build()).ToString()
			answers <- text
		}()
	}
	for range nodes {
		texts = append(texts, <-answers)
	}
	return texts
}

func (v *valkeyStore) close() { v.client.Close() }
