package advise

import "math"

// Costs describe a pipeline. Times are seconds and sizes bytes, for one average sample.
type Costs struct {
	// Samples is how many an epoch has.
	Samples float64
	// EncodedBytes is 0 for local data, which is never copied. PreparedBytes is for a sample that can be prepared.
	EncodedBytes, DecodedBytes, PreparedBytes float64

	// Source is how long the source is busy with a sample that has no copy, at full depth.
	Source float64
	// Fetch is the processor time that fetching such a sample takes.
	Fetch float64
	// DiskPerByte is the time to read what the cache has on disk but not in memory.
	DiskPerByte float64

	// Processor time in a worker: to decode, to look for pixels in vain, to get them from the cache,
	// for all else that makes a sample, and to load a prepared one in place of all those.
	Decode, Miss, Hit, Augment, Load float64
	// Other is processor time outside the dataset: the loop, handing batches over, the engine.
	Other float64
	// Crowding is how many times longer than its processor time a worker takes, as on a busy machine.
	Crowding float64
	// Transfer and Step are the device's, for one loop.
	Transfer, Step float64

	// Preparable is the share of samples that may be kept prepared, and Remade the share of those that is made anew each epoch.
	Preparable, Remade float64

	// Workers is the number for each loop. With none, the loop makes its own samples.
	Workers, Loops, Cores float64
}

// Split is a division of the cache, in bytes.
type Split struct{ Encoded, Decoded, Prepared float64 }

// Times are how long each resource is busy for one sample.
type Times struct{ Source, Disk, Processors, Workers, Transfer, Step float64 }

func (t Times) all() [6]float64 {
	return [...]float64{t.Source, t.Disk, t.Processors, t.Workers, t.Transfer, t.Step}
}

// Rate is the samples a second that the busiest resource allows, since all work at once.
func (t Times) Rate() float64 {
	busiest := 1e-9
	for _, time := range t.all() {
		busiest = max(busiest, time)
	}
	return 1 / busiest
}

// strain is close to the busiest resource's time, but is lower when the others have more to spare.
func (t Times) strain() float64 {
	sum, rate := 0.0, t.Rate()
	for _, time := range t.all() {
		sum += math.Pow(time*rate, 12)
	}
	return math.Pow(sum, 1.0/12) / rate
}

// fraction is how much of a whole some room holds.
func fraction(room, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return min(room/whole, 1)
}

// Whole is the split that holds everything.
func (c Costs) Whole() Split {
	return Split{c.Samples * c.EncodedBytes, c.Samples * c.DecodedBytes, c.Samples * c.Preparable * c.PreparedBytes}
}

// Times adds up each resource's time over the ways in which a sample can come, once the cache has
// filled. Averaging those ways' rates instead would overstate a mixed cache: the slow samples take most of the time.
//
// A decoded sample is found by a hash of its encoded bytes, so it still needs them. Only a prepared one spares the source.
func (c Costs) Times(s Split, memory float64) Times {
	whole := c.Whole()
	kept := c.Preparable * fraction(s.Prepared, whole.Prepared)
	prepared := kept * (1 - c.Remade)
	// Samples that are never made again need no room in the other two.
	needed := 1.0
	if c.Remade == 0 {
		needed -= kept
	}
	made, encoded, decoded := 1-prepared, fraction(s.Encoded, needed*whole.Encoded), fraction(s.Decoded, needed*whole.Decoded)

	decoding := c.Decode
	if decoded > 0 {
		decoding = decoded*c.Hit + (1-decoded)*(c.Decode+c.Miss)
	}
	work := prepared*c.Load + made*(c.Augment+decoding)

	stored := needed*(encoded*whole.Encoded+decoded*whole.Decoded) + fraction(s.Prepared, whole.Prepared)*whole.Prepared
	perByte := (1 - fraction(memory, stored)) * c.DiskPerByte
	// Copies are loaded ahead by the engine; a worker waits for the samples that it reads itself.
	waiting := perByte * (prepared*c.PreparedBytes + made*decoded*c.DecodedBytes)

	loops := max(c.Loops, 1)
	fetched := made * (1 - encoded)
	t := Times{
		Source:     fetched * c.Source,
		Disk:       waiting + perByte*made*encoded*c.EncodedBytes,
		Processors: (work + c.Other + fetched*c.Fetch) / max(c.Cores, 1),
		Workers:    (work*max(c.Crowding, 1) + waiting) / (max(c.Workers, 1) * loops),
		Transfer:   c.Transfer / loops,
		Step:       c.Step / loops,
	}
	if c.Workers == 0 {
		t.Workers += t.Step
	}
	return t
}
