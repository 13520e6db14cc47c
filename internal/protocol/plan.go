package protocol

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unsafe"
)

// MessageLimit is the size in bytes past which a message is refused.
const MessageLimit = 64 << 20

// Message is a piece of a plan, or else only a Client.
type Message struct {
	Loader string   `json:"loader"`
	Plan   int64    `json:"plan"`
	Kind   PlanKind `json:"kind"`
	Reader int32    `json:"reader"` // the only process that follows a stream, or 0 for any
	// Width is how many files of a stream its reader may open at once, and so in any order, if more than one.
	Width int `json:"width,omitempty"`
	// Owner is the process whose end ends the plan, and Sender the one that sent this message, as they number themselves.
	Owner   int32   `json:"owner"`
	Sender  int32   `json:"sender"`
	End     int64   `json:"end"` // the number of batches in the epoch, once it is known
	Entries []Entry `json:"-"`
	Client  *Client `json:"client"`
}

// Entry is a coming read. A Length of 0 stands for the whole file.
type Entry struct {
	Batch          int64
	Offset, Length int64
	Path           string
}

var entrySize = binary.Size(planEntry{})

// ReadMessage reads one message. It returns io.EOF if there is none.
func ReadMessage(r io.Reader) (Message, error) {
	var size uint32
	if err := binary.Read(r, binary.LittleEndian, &size); err != nil {
		return Message{}, err
	}
	if size > MessageLimit {
		return Message{}, fmt.Errorf("a plan message of %d bytes is over the limit of %d", size, MessageLimit)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return Message{}, fmt.Errorf("a plan message ends early: %w", err)
	}
	return parseMessage(body)
}

func parseMessage(body []byte) (Message, error) {
	var m Message
	header, rest, _ := bytes.Cut(body, []byte{'\n'})
	if err := json.Unmarshal(header, &m); err != nil {
		return Message{}, fmt.Errorf("a plan message has a bad header: %w", err)
	}
	if m.Client != nil {
		return Message{Client: m.Client}, nil
	}
	if m.Kind != Ordered && m.Kind != Stream && m.Kind != Background && m.Kind != OpenFiles {
		return Message{}, fmt.Errorf("unknown kind of plan %q", m.Kind)
	}
	for len(rest) > 0 {
		if len(rest) < entrySize {
			return Message{}, errors.New("a plan entry ends early")
		}
		var head planEntry // whose only padding is at its end
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&head)), entrySize), rest)
		end := entrySize + int(head.PathLength)
		if end > len(rest) {
			return Message{}, errors.New("a plan entry's path ends early")
		}
		e := Entry{Batch: head.Batch, Offset: head.Offset, Length: head.Length, Path: string(rest[entrySize:end])}
		if e.Batch < 0 || e.Offset < 0 || e.Length < 0 || e.Offset+e.Length < 0 || !ValidPath(e.Path) {
			return Message{}, fmt.Errorf("bad plan entry for %q", e.Path)
		}
		m.Entries, rest = append(m.Entries, e), rest[end:]
	}
	return m, nil
}
