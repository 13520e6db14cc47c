package advise

const (
	splitSteps = 32
	// Decoded samples are kept if the model expects this much more speed of them, which is more than its noise.
	worthwhile = 1.05
	// Once they are, they stay until it expects next to nothing.
	stillWorthwhile = 1.01
)

// Budget is the room to divide, and the user's wishes for it.
type Budget struct {
	Disk, Memory float64
	// Decoded fixes that part's size, unless it is negative.
	Decoded float64
	// Decoding says that decoded samples are being kept now.
	Decoding bool
}

// Choice is a split, and the samples a second expected with it and with copies alone.
type Choice struct {
	Split
	Rate, Uncached float64
}

// Choose returns the split with the highest rate. Decoded samples get no room unless they pay.
func Choose(c Costs, b Budget) Choice {
	best := b.search(c, b.Decoded)
	if b.Decoded < 0 {
		least := worthwhile
		if b.Decoding {
			least = stillWorthwhile
		}
		if without := b.search(c, 0); b.rate(c, best) < least*b.rate(c, without) {
			best = without
		}
	}
	return Choice{b.spread(c, best), b.rate(c, best), b.rate(c, Split{Encoded: b.Disk})}
}

// window is the room that files fetched ahead pass through. It is neither given away nor counted as keeping anything.
func (b Budget) window(c Costs) float64 { return min(b.Disk/8, c.Whole().Encoded) }

func (b Budget) times(c Costs, s Split) Times {
	// What is in the window and was cached anyway costs no room, so the window matters less as more is cached.
	if whole, window := c.Whole().Encoded, b.window(c)/2; s.Encoded < whole {
		s.Encoded = max(s.Encoded-window, 0) * whole / (whole - window)
	}
	return c.Times(s, b.Memory)
}

func (b Budget) rate(c Costs, s Split) float64 { return b.times(c, s).Rate() }

// search tries a grid, and on each axis the point at which all copies just fit.
func (b Budget) search(c Costs, fixed float64) Split {
	whole, room := c.Whole(), b.Disk-b.window(c)
	if fixed >= 0 {
		fixed = min(fixed, room)
	}
	var best Split
	least := -1.0
	for _, prepared := range candidates(min(whole.Prepared, room-max(fixed, 0)), b.Disk-whole.Encoded-max(fixed, 0)) {
		sizes := []float64{fixed}
		if fixed < 0 {
			sizes = candidates(min(whole.Decoded, room-prepared), b.Disk-whole.Encoded-prepared)
		}
		for _, decoded := range sizes {
			s := Split{b.Disk - decoded - prepared, decoded, prepared}
			// More room has to earn it, so that a job that is bound by something else writes no more than it needs.
			if strain := b.times(c, s).strain(); least < 0 || strain < least*0.999 {
				best, least = s, strain
			}
		}
	}
	return best
}

func candidates(most, corner float64) []float64 {
	sizes := []float64{0}
	for step := 1.0; step <= splitSteps && most > 0; step++ {
		size := most * step / splitSteps
		if corner > sizes[len(sizes)-1] && corner < size {
			sizes = append(sizes, corner)
		}
		sizes = append(sizes, size)
	}
	return sizes
}

// spread hands out the room that copies do not need, since sizes are only estimates: to prepared
// samples, which the user asked for, and to decoded ones if nearly all are to be kept.
func (b Budget) spread(c Costs, s Split) Split {
	whole := c.Whole()
	give := func(part *float64, wanted float64) {
		more := max(min(s.Encoded-1.1*whole.Encoded, wanted-*part), 0)
		*part, s.Encoded = *part+more, s.Encoded-more
	}
	if whole.Prepared > 0 {
		give(&s.Prepared, max(2*whole.Prepared, (s.Encoded-whole.Encoded)/2))
	}
	if b.Decoded < 0 && s.Decoded > 0.9*whole.Decoded {
		give(&s.Decoded, 2*whole.Decoded)
	}
	return s
}
