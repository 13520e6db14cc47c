package predict

// follower is a predictor's view of one stream. It has a real past, and an imagined future beyond it.
type follower interface {
	// read takes in, and learns from, what the stream really did. It leaves the imagined future as it is.
	read(*step)
	// rewind forgets the imagined future.
	rewind()
	// next imagines one more access, and says how likely it is. It returns 0 if it has no idea.
	next() (ID, float32)
}

// markov expects what has most often followed the longest context that it has seen before.
type markov struct {
	table          *successors
	real, imagined prefix
}

func (m *markov) read(s *step) {
	m.table.learn(m.real, s.id)
	m.real = m.real.then(s.id)
}

func (m *markov) rewind() { m.imagined = m.real }

func (m *markov) next() (ID, float32) {
	var room [fanRows * rowWidth]successor
	for _, order := range orders {
		found, total := m.table.after(m.imagined, order, room[:0])
		if total == 0 {
			continue
		}
		best := found[0]
		for _, other := range found[1:] {
			if other.count > best.count {
				best = other
			}
		}
		m.imagined = m.imagined.then(best.id)
		// Something new may follow, and the more likely so the shorter the context.
		return best.id, float32(best.count) / (float32(total) + 1/float32(order*order))
	}
	return 0, 0
}
