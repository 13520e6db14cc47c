package slowfs

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
)

// request is one line of the control channel. Each field is optional; stats are taken before a reset.
type request struct {
	Stats  bool    `json:"stats"`
	Reset  bool    `json:"reset"`
	Delays *Delays `json:"delays"`
	Fault  *Fault  `json:"fault"`
}

type reply struct {
	Stats *Stats `json:"stats,omitempty"`
	Error string `json:"error,omitempty"`
}

// Control answers each line of JSON from in with one line on out, until in ends:
//
//	{"stats": true, "reset": true}                       {"stats": {"total": {...}, "paths": {...}, ...}}
//	{"delays": {"read_ns": 4000000}}                     {}
//	{"fault": {"kind": "hang", "process": "gofetch"}}    {}
//
// Delays that a request leaves out keep their values. A bad request changes nothing and gets {"error": "..."}.
func (f *FS) Control(in io.Reader, out io.Writer) error {
	lines, encoder := bufio.NewScanner(in), json.NewEncoder(out)
	for lines.Scan() {
		if err := encoder.Encode(f.answer(lines.Bytes())); err != nil {
			return fmt.Errorf("answering a control request: %w", err)
		}
	}
	return lines.Err()
}

func (f *FS) answer(line []byte) reply {
	delays := f.link.current()
	asked := request{Delays: &delays}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&asked); err != nil {
		return reply{Error: err.Error()}
	}
	if fault := asked.Fault; fault != nil {
		if fault.Kind != Healthy && fault.Kind != EIO && fault.Kind != Hang {
			return reply{Error: fmt.Sprintf("unknown fault %q: use %q, %q or %q", fault.Kind, EIO, Hang, Healthy)}
		}
		f.SetFault(*fault)
	}
	f.SetDelays(delays)

	var answer reply
	if asked.Stats {
		stats := f.Stats()
		answer.Stats = &stats
	}
	if asked.Reset {
		f.Reset()
	}
	return answer
}
