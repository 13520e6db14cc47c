package corpus

import (
	"bytes"
	"encoding/binary"
	"image"
	"image/jpeg"
	"math"
	"math/rand/v2"
	"sort"
)

const classes = 10

// paint fills a plane with waves and some noise.
func paint(plane []byte, width int, noise float64, draw *rand.Rand) {
	across, down := 2+10*draw.Float64(), 2+10*draw.Float64()
	columns := make([]float64, width)
	for x := range columns {
		columns[x] = math.Sin(across * float64(x) / float64(width))
	}
	for y := range len(plane) / width {
		row := math.Cos(down * float64(y) / float64(width))
		for x, column := range columns {
			plane[y*width+x] = byte(128 + 60*row*column + noise*(2*draw.Float64()-1))
		}
	}
}

func makeThumbnails(_ []string, limit int, store storer) error {
	const side = 28
	picture, encode, draw := image.NewGray(image.Rect(0, 0, side, side)), pngEncoder(), rand.New(rand.NewPCG(1, 1))
	for i := range limit {
		paint(picture.Pix, side, 6, draw)
		if err := store(i%classes, i, ".png", encode(picture)); err != nil {
			return err
		}
	}
	return nil
}

// makeJPEGs makes files of exactly one size. Encoding each would take minutes, so a few pictures with
// nearly that size take turns, and random bytes in a comment fill each file up and make it unlike the others.
func makeJPEGs(width, height, size int) func([]string, int, storer) error {
	const pictures, mostNoise, comment = 8, 64, 32
	encode := func(seed uint64, noise int) []byte {
		picture, draw := image.NewYCbCr(image.Rect(0, 0, width, height), image.YCbCrSubsampleRatio420), rand.New(rand.NewPCG(seed, 1))
		paint(picture.Y, picture.YStride, float64(noise), draw)
		paint(picture.Cb, picture.CStride, 0, draw)
		paint(picture.Cr, picture.CStride, 0, draw)
		var out bytes.Buffer
		_ = jpeg.Encode(&out, picture, &jpeg.Options{Quality: 80}) // it fails only for a huge picture
		return out.Bytes()
	}
	return func(_ []string, limit int, store storer) error {
		noise := sort.Search(mostNoise, func(noise int) bool { return len(encode(0, noise)) > size-comment })
		var all [][]byte
		for seed := range uint64(pictures) {
			picture := encode(seed, noise)
			for less := noise - 1; len(picture) > size-comment && less >= 0; less-- {
				picture = encode(seed, less)
			}
			all = append(all, picture)
		}
		random := rand.NewChaCha8([32]byte{})
		for i := range limit {
			picture := all[i%pictures]
			filler := make([]byte, min(size-len(picture)-4, math.MaxUint16-2))
			_, _ = random.Read(filler) // never fails
			file := binary.BigEndian.AppendUint16([]byte{0xff, 0xd8, 0xff, 0xfe}, uint16(len(filler)+2))
			if err := store(i%classes, i, ".jpg", append(append(file, filler...), picture[2:]...)); err != nil {
				return err
			}
		}
		return nil
	}
}

// makeNoise makes files of random bytes.
func makeNoise(size int) func([]string, int, storer) error {
	return func(_ []string, limit int, store storer) error {
		random := rand.NewChaCha8([32]byte{})
		for i := range limit {
			file := make([]byte, size)
			_, _ = random.Read(file) // never fails
			if err := store(i%classes, i, ".bin", file); err != nil {
				return err
			}
		}
		return nil
	}
}
