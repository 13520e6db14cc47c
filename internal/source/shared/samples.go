package shared

import "context"

// A decoded sample is named by the hash of its encoded bytes, which only a node that has read them knows.
func sampleKey(content [16]byte) key { return keyOf("sample\x00" + string(content[:])) }

// GetSample returns what PutSample has stored, or nil. A failure of the store is a miss.
func (t *Tier) GetSample(ctx context.Context, content [16]byte) ([]byte, error) {
	l, k := t.current(ctx), sampleKey(content)
	var value []byte
	if l == nil || !t.do(l, k, func(ctx context.Context) (err error) { value, err = l.get(ctx, k); return err }) {
		return nil, ctx.Err()
	}
	sample, sound := unseal(k, value)
	if sound {
		t.counters.Hits.Add(1)
		t.counters.BytesRead.Add(int64(len(sample)))
	} else if t.counters.Misses.Add(1); value != nil {
		t.counters.Corrupt.Add(1)
	}
	return sample, nil
}

// PutSample offers a decoded sample to the other machines. The store need not take it.
func (t *Tier) PutSample(ctx context.Context, content [16]byte, sample []byte) error {
	if l := t.current(ctx); l != nil && len(sample) <= sampleLimit && t.mayWrite() {
		entry, payload := blank(int64(len(sample)))
		copy(payload, sample)
		t.put(l, sampleKey(content), entry)
	}
	return ctx.Err()
}
